"""The floor: decode a Parquet file on every core and do nothing with it."""

import json
import sys

from bench.peers.common import decode_groups

if __name__ == "__main__":
    print(json.dumps({"rows": sum(decode_groups(sys.argv[1])), "passes": 1}))
