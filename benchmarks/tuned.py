"""Prints the table in docs/reference/results.md from the JSON reports of runs of `kernels/` with --gpuperf-tune."""

import argparse
import json
from pathlib import Path
from statistics import geometric_mean

from tabulate import tabulate


def table(searches: list[dict]) -> str:
    rows = []
    for file in dict.fromkeys(search["id"].partition("::")[0] for search in searches):
        kind, own = Path(file).stem.removeprefix("test_"), [s for s in searches if s["id"].startswith(f"{file}::")]
        for search in own:
            tuned = "{speedup:.2f} ({speedup_low:.2f} to {speedup_high:.2f})" if search["winner"] == "tuned" else "1"
            mattered = [name for name in search["effects"] if name in search["settings"]][:3]
            recipe = ", ".join(f"`{name}`" for name in mattered) or ("`specialize`" if tuned != "1" else "`vendor`")
            figures = f"{search['specialize_speedup']:.2f}", tuned.format(**search), sum(search["trials"].values())
            rows.append([kind, search["id"].partition("::test_")[2], *figures, f"{search['seconds']:.0f}", recipe])
        means = (f"**{geometric_mean(s[key] for s in own):.2f}**" for key in ("specialize_speedup", "speedup"))
        rows.append([f"**{kind}**", "**geometric mean**", *means, "", "", ""])
    headers = ["kind", "kernel", "specialize", "the recipe", "trials", "s", "what mattered most"]
    return tabulate(rows, headers, "github", disable_numparse=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", nargs="+", type=Path)
    print(table([search for path in parser.parse_args().reports for search in json.loads(path.read_text())["tuning"]]))
