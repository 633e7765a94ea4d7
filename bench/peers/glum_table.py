"""glum's logistic regression on its own categorical columns, with streamlin's default features and penalty."""

import json
import sys

from glum import GeneralizedLinearRegressor

from bench.peers.frames import load_frame

if __name__ == "__main__":
    x, y = load_frame(sys.argv[1], calendar_levels=True)
    for name in x.select_dtypes("number").columns:
        values = x[name].astype(float)
        if values.hasnans:
            x[f"{name}_missing"] = values.isna().astype(float)
        values = (values - values.mean()).fillna(0)
        x[name] = values / values.std(ddof=0)
    model = GeneralizedLinearRegressor(family="binomial", alpha=1 / len(y), l1_ratio=0, solver="irls-ls").fit(x, y)
    objective = float(model.diagnostics_[-1]["objective_fct"])
    print(json.dumps({"rows": len(y), "passes": int(model.n_iter_), "objective": objective}))
