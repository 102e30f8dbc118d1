"""`mobydic columns` on a column that mixes numbers and text."""

import pytest

from mobydic.cli.data import list_columns
from mobydic.cli.flags import TABLE_OPTIONS
from mobydic.errors import InputError


def test_a_column_of_gears_is_listed(tmp_path, capsys):
    path, options = tmp_path / "log.csv", dict.fromkeys(TABLE_OPTIONS)
    path.write_text("gear,speed\nN,0\n1,10\n2,25\n3,40\n")
    list_columns(path, False, **options)
    printed = capsys.readouterr()
    assert printed.out.split() == "log.csv: 4 rows gear numbers and text speed 0 to 40".split()  # noqa: SIM905
    assert "row 2, column 'gear': 'N' is not a number" in printed.err

    path.write_text("gear,speed\n" + "1,10\n" * 9 + "2,2,5\n" + "1,10\n" * 200)
    with pytest.raises(InputError, match="row 11 has 3 cells"):
        list_columns(path, False, **options)
