"""The accuracy study's tables, on a tiny graph."""

from pathlib import Path

import pandas as pd


def test_tables_show_means_of_stored_results(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path(__file__).parents[1])
    from benchmarks.accuracy.__main__ import main

    main(["--quick", "--seeds=2", "--curve-seeds=1", "--workers=1", f"--out={tmp_path}"])
    output, results = capsys.readouterr().out, pd.read_csv(tmp_path / "quick/few/0/results.csv")
    mean = results.query("agent == 'random' and labels == 6").micro_f1.mean()
    assert f"| Synthetic | 6 | {100 * mean:.1f} ±" in output
    assert "| Rows at confidence 0.99 |" in output
    assert "| 100 selected |" in output
    assert (tmp_path / "quick/headline.png").stat().st_size > 10_000
