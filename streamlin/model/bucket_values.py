"""What fell into a model's largest hash buckets, since a bucket's number alone tells nobody anything."""

from dataclasses import dataclass


@dataclass(frozen=True)
class BucketValue:
    bucket: int  # counted from the layout's first
    term: str
    name: str  # that its feature would have if it were not hashed
    rows: int  # that have it in the sample
