"""How fast does a substance drift, spread and grow? Recover three rates from noisy gauges.

The readings come from the classical solver, so the surrogate is not marking its own work. Start
`fieldcast serve`, then run this script. With no server, and readings in columns x, t and u:

    fieldcast study infer cdr-hyper-lr-pinn --observed gauges.csv --noise 0.005
"""

import argparse
from pathlib import Path

import numpy as np
from fieldcast_client import Client

MODEL = "cdr-hyper-lr-pinn"
NOISE = 0.005


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", help="the server; by default FIELDCAST_URL, or the local one")
    parser.add_argument("--seed", type=int, default=0, help="picks the hidden rates")
    parser.add_argument("--samples", type=int, default=8_000)
    parser.add_argument("--report", type=Path, default=Path("runs/inverse_cdr.html"))
    options = parser.parse_args()

    rng = np.random.default_rng(options.seed)
    hidden = dict(zip(("beta", "nu", "rho"), rng.uniform(2, 9, 3), strict=True))
    x, t = (each.ravel() for each in np.meshgrid(np.arange(0.5, 6), [0.05, 0.1, 0.2, 0.4]))
    options.report.parent.mkdir(parents=True, exist_ok=True)
    with Client(options.url) as client:
        exact = client.model(MODEL).solve(hidden | {"points": np.stack([x, t], 1)})["u"]
        gauges = {"x": x, "t": t, "u": rng.normal(exact, NOISE)}
        study = client.study("infer", MODEL, observed=gauges, noise=NOISE, n=options.samples)
        answer = study.result()
        study.download(options.report, overwrite=True)

    for name, found in answer["results"].items():
        interval = "{estimate:.3f} ({low:.3f} to {high:.3f})".format(**found)
        print(f"{name} is {hidden[name]:.3f}, and was found to be {interval}")
    for warning in answer["warnings"]:
        print("Warning:", warning)
    print(f"Wrote {options.report}")


if __name__ == "__main__":
    main()
