"""`mobydic columns` on a column that mixes numbers and text."""

from mobydic.cli import main


def test_a_column_of_gears_is_listed(tmp_path, capsys):
    path = tmp_path / "log.csv"
    path.write_text("gear,speed\nN,0\n1,10\n2,25\n3,40\n")
    assert main(["columns", str(path)]) == 0
    printed = capsys.readouterr()
    assert " ".join(printed.out.split()) == "log.csv: 4 rows gear numbers and text speed 0 to 40"
    assert "row 2, column 'gear': 'N' is not a number" in printed.err

    path.write_text("gear,speed\n" + "1,10\n" * 9 + "2,2,5\n" + "1,10\n" * 200)
    assert main(["columns", str(path)]) == 1
    assert "row 11 has 3 cells" in capsys.readouterr().err
