"""Rerun experiments of the MetRA and DOCTOR papers, print their tables and save their plots."""

from alenv import InputError
from benchmarks.arguments import make_study_parser
from benchmarks.papers import doctor, metra, td_loss
from benchmarks.papers.study import Study

EXPERIMENTS = {
    "metra": metra.compare_with_baselines,
    "mql": metra.ablate_adaptation,
    "td-loss": td_loss.diagnose_td_loss,
    "doctor": doctor.compare_with_baselines,
    "time": doctor.compare_time,
    "backbones": doctor.compare_backbones,
    "sensitivity": doctor.measure_sensitivity,
    "igp": doctor.evaluate_igp,
}


def main(arguments: list[str] | None = None) -> None:
    parser = make_study_parser("benchmarks.papers", __doc__, EXPERIMENTS, seed_count=10)
    parser.add_argument("--trainings", type=int, default=3, help="of each MetRA variant and source")
    parser.add_argument("--variants", nargs="+", default=metra.VARIANTS, help="the MetRA agents")
    options = parser.parse_args(arguments)
    directory = options.out / "quick" if options.quick else options.out
    study = Study(
        directory,
        options.seeds,
        options.trainings,
        options.variants,
        options.workers,
        options.quick,
    )
    for name in options.parts:
        try:
            tables = EXPERIMENTS[name](study, directory / f"papers-{name}.png")
        except InputError as error:
            parser.exit(2, f"{error}\n")
        text = f"## {name}, {options.seeds} seeds\n\n" + "\n\n".join(tables) + "\n"
        (directory / f"papers-{name}.md").write_text(text, encoding="utf-8")
        print(text)


if __name__ == "__main__":
    main()
