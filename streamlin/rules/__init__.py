"""Rules such as `arr_delay > 15 and origin in ('JFK', 'LGA')`, which define a filter, a target or a holdout."""

from streamlin.rules.syntax import iso_time, looks_like_rule, parse_rule
from streamlin.rules.tree import OPERATORS, Comparison, Compound, Rule, ValueKind

__all__ = ["OPERATORS", "Comparison", "Compound", "Rule", "ValueKind", "iso_time", "looks_like_rule", "parse_rule"]
