"""How high does the pressure get in rock whose permeability is known only statistically?

The server draws permeability fields from the model's equation, and sends any that the surrogate is
not trusted with to the solver. Start `fieldcast serve`, then run this script. With no server:

    fieldcast study uncertainty darcy-fno --quantity 'peak:max(u)' --limit 'peak>0.016'
"""

import argparse
from pathlib import Path

from fieldcast_client import Client

LIMIT = "peak>0.016"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", help="the server; by default FIELDCAST_URL, or the local one")
    parser.add_argument("--samples", type=int, default=10_000)
    parser.add_argument("--report", type=Path, default=Path("runs/monte_carlo_darcy.html"))
    options = parser.parse_args()

    options.report.parent.mkdir(parents=True, exist_ok=True)
    with Client(options.url) as client:
        study = client.study(
            "uncertainty", "darcy-fno", quantity="peak:max(u)", limit=LIMIT, n=options.samples
        )
        answer = study.result()
        study.download(options.report, overwrite=True)

    peak, chance = answer["results"]["peak"], answer["limits"][LIMIT]
    print(f"{answer['samples']:,} samples, {answer['solved']:,} of them by the solver")
    print(f"Mean peak pressure: {peak['mean']:.5f}, with a deviation of {peak['std']:.5f}")
    print(f"95th percentile: {peak['quantiles']['0.95']:.5f}")
    print("Chance of {}: {chance:.2%} ({low:.2%} to {high:.2%})".format(LIMIT, **chance))
    for warning in answer["warnings"]:
        print("Warning:", warning)
    print(f"Wrote {options.report}")


if __name__ == "__main__":
    main()
