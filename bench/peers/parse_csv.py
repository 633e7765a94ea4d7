"""The floor for text: PyArrow's streaming parse of a CSV file, with its defaults."""

import json
import sys

import pyarrow.csv

if __name__ == "__main__":
    print(json.dumps({"rows": sum(map(len, pyarrow.csv.open_csv(sys.argv[1]))), "passes": 1}))
