"""The speed benchmark still runs. Its figures mean nothing at this size."""

from ascend_assets.synthetic.run import RunSpec
from benchmarks import analyze, inputs, stages


def test_the_benchmark_prints_its_table(tmp_path, capsys):
    analyze.main(
        ["--cases", "million", "--scale", "0.005", "--repeat", "1", "--cache", str(tmp_path)]
    )
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("|")]
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines[2:]]
    assert [row[1] for row in rows] == ["**analyze**", analyze.PLAIN_SCRIPT, analyze.BARE_PARSE]
    assert rows[0][0].startswith("5,000 rows")
    assert all(float(row[2]) > 0 and float(row[4]) > 0 for row in rows)


def test_the_profile_shares_out_the_time(tmp_path, capsys):
    stages.main([str(inputs.generated("run", RunSpec(), tmp_path).folder)])
    lines = capsys.readouterr().out.splitlines()[2:]
    shares = [int(line.split("|")[2].strip(" %")) for line in lines]
    assert lines[0].startswith("| Imports")
    assert shares[0] > 0
    assert 97 <= sum(shares) <= 103


def test_inputs_have_the_stated_sizes(tmp_path):
    one = inputs.generated("one", inputs.one_file(10_000), tmp_path)
    shapes = inputs.generated("shapes", inputs.many_shapes(10_000), tmp_path)
    ranks = inputs.generated("ranks", inputs.many_ranks(3), tmp_path)
    assert (one.rows, len(one.tables)) == (10_000, 1)
    assert (ranks.rows, len(ranks.tables)) == (15_000, 3)
    assert 1000 <= shapes.shapes < 1100
    assert all(330 < source.bytes_per_row < 340 for source in (one, shapes, ranks))


def test_a_cached_input_is_written_again_only_for_another_spec(tmp_path):
    first = inputs.generated("run", RunSpec(), tmp_path)
    (first.folder / "mark").touch()
    assert inputs.generated("run", RunSpec(), tmp_path) == first
    assert (first.folder / "mark").exists()
    assert inputs.generated("run", RunSpec(steps=6), tmp_path).rows == 2 * first.rows
    assert not (first.folder / "mark").exists()
