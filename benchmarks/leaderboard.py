"""Writes docs/results/leaderboard.md: `python -m benchmarks.leaderboard`.

Other flags, such as `--seeds 20` or `--train-seeds 3`, go to `alenv evaluate`. The same command
resumes, and runs only what is new.
"""

import argparse
import json
import shlex
from importlib.metadata import version
from pathlib import Path

from alenv.experiments.manifest import ENTRIES
from benchmarks.arguments import call_command_line

ROOT = Path(__file__).parents[1]
METHOD = """\
`{command}` writes this page, through `alenv evaluate` and [`alenv report`](../guides/report.md).
The figures are those of version {version}. All agents have their default settings. {training}
Many defaults were chosen on validation labels of these graphs, and DOCTOR's were revised after test
results had been seen. [Reproduction](reproduction.md) has the papers' own settings.
"""


def describe_trainings(directory: Path) -> str:
    entries = json.loads((directory / "settings.json").read_bytes())[ENTRIES]
    if not (trained := [entry for entry in entries if entry["training"]]):
        return ""
    names = ", ".join(f"`{entry['agent']}`" for entry in trained)
    episodes, count = trained[0]["training"]["episodes"], trained[0]["train_seeds"]
    text = f"Trained here, for {episodes:,} episodes on the suite's sources: {names}."
    if count > 1:
        return f"{text} The variance between {count} trainings is in their intervals."
    return f"{text} Each was trained once, so its interval omits the variance between trainings."


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--out", type=Path, default=ROOT / "results/leaderboard")
    parser.add_argument("--page", type=Path, default=ROOT / "docs/results/leaderboard.md")
    options, flags = parser.parse_known_args(arguments)
    agents = [] if "--agent" in flags else ["--agent", "all"]
    call_command_line("evaluate", "--suite", "leaderboard", *agents, *flags, "--out", options.out)
    call_command_line("report", options.out, "--page", options.page, "--overwrite")
    title, rest = options.page.read_text(encoding="utf-8").split("\n\n", 1)
    command = shlex.join(["python", "-m", "benchmarks.leaderboard", *flags])
    method = METHOD.format(
        command=command, version=version("alenv"), training=describe_trainings(options.out)
    )
    options.page.write_text(f"{title}\n\n{method}\n{rest}", encoding="utf-8")


if __name__ == "__main__":
    main()
