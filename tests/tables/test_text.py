"""Delimited text as people save it: the clean file's numbers, or a message with the cause."""

import gzip

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from mobydic.errors import InputError, TooLargeError
from mobydic.tables import chunks, open_table

NAN = np.nan
XY = [[1.5, 20], [-3, 1234.25], [0.125, 7]]
BODY = "1.5,20\n-3,1234.25\n0.125,7\n"
CLEAN = "x,y\n" + BODY


@pytest.fixture
def opened(tmp_path):
    def write_and_open(content, name="data.csv", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return open_table(path, **options)

    return write_and_open


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 2000)
    monkeypatch.setattr("mobydic.tables.table.BLOCK_ROWS", 300)


SAME = {
    "clean": CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "doubled returns": CLEAN.replace("\n", "\r\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "byte-order mark": "\ufeff" + CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs and decimal commas": CLEAN.replace(",", "\t").replace(".", ","),
    "spaces and decimal commas": CLEAN.replace(",", " ").replace(".", ","),
    "pipes": CLEAN.replace(",", " | "),
    "markdown": "| x | y |\n|---|---|\n| 1.5 | 20 |\n| -3 | 1234.25 |\n| 0.125 | 7 |\n",
    "aligned": "      x        y\n    1.5       20  \n     -3  1234.25\n\t0.125 \t 7\n",
    "aligned by tabs": "x\t\ty\n1.5\t\t20\n-3\t\t1234.25\n0.125\t7\n",
    "ruled": "x      y\n-----  -------\n1.5    20\n-3     1234.25\n0.125  7\n",
    "spaces after commas": CLEAN.replace(",", ", "),
    "quoted": '"x","y"\n"1.5","20"\n"-3","1234.25"\n"0.125","7"\n',
    "quoted after spaces": '"x", "y"\n"1.5", "20"\n"-3", "1234.25"\n"0.125", "7"\n',
    "quoted decimal commas": 'x,y\n"1,5",20\n-3,"1234,25"\n"0,125",7\n',
    "thousands commas": CLEAN.replace("1234.25", '"1,234.25"'),
    "thousands points": "x;y\n1,5;20\n-3;1.234,25\n0,125;7\n",
    "thousands spaces": "x;y\n1,5;20\n-3;1\u202f234,25\n0,125;7\n",
    "thousands apostrophes": "x;y\n1.5;20\n-3;1'234.25\n0.125;7\n",
    "a mark to each column": "x;y\n1.5;20\n-3;1234,25\n0.125;7\n",
    "other spellings": "x,y\n+1.5,2.0D+01\n\u22123.,1.23425E3\n.125,007\n",
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "trailing in the data only": "x,y\n" + BODY.replace("\n", ",\n"),
    "trailing in the header only": "x,y,\n" + BODY,
    "leading separators": "".join(f",{line}\n" for line in CLEAN.split()),
    "blank rows": "\n\nx,y\n\n1.5,20\n,\n  \n-3,1234.25\n\n0.125,7\n,\n\n",
    "declared separator": "sep=;\n" + CLEAN.replace(",", ";"),
    "declared colon": "sep=:\n" + CLEAN.replace(",", ":"),
    "title": "Bench 4, run 2; cold\n\n" + CLEAN,
    "title right above": "Bench 4, run 2\n" + CLEAN,
    "padded title": "Bench 4,\n,\n" + CLEAN,
    "preamble": "Operator,Kim\nRate,1000\nChannels,2\nDate,2024-03-01\nGain,1.5\n" + CLEAN,
    "long preamble": "".join(f"Setting {n},{n}\n" for n in range(200)) + CLEAN,
    "count above": "3\n" + CLEAN,
    "units": "x,y\nrpm,Nm\n" + BODY,
    "units in brackets": "x,y\n[furlong],[-]\n" + BODY,
    "units with digits": "x,y\n1/min,1\n" + BODY,
    "one unit": "x,y\n,kg/h\n" + BODY,
    "group names": "Inputs,\nx,y\n" + BODY,
    "comments": '# a, "b\n% c\nx,y\n# 9,9\n1.5,20\n// d\n-3,1234.25\n#8,8\n0.125,7\n# end\n',
    "names in a comment": "# made by a script\n# x y\n" + BODY.replace(",", " "),
    "names in a comment with commas": "%x,y\n" + BODY,
    "repeated header": "x,y\nV,A\n1.5,20\nx,y\nV,A\n-3,1234.25\n0.125,7\n",
    "footer": CLEAN + "\nEnd of data\nExported by,Kim\n",
    "totals": CLEAN + "Total,1261.25\nMean,420.4\n",
    "index": ",x,y\n0,1.5,20\n1,-3,1234.25\n2,0.125,7\n",
    "index saved twice": "Unnamed: 0,x,y\n0,1.5,20\n1,-3,1234.25\n2,0.125,7\n",
    "dates": "t,x,y\n01.02.2024 10:00,1.5,20\n02.02.2024 10:00,-3,1234.25\n3.2.2024,0.125,7\n",
    "dates and totals": "t,x,y\n1:00,1.5,20\n2:00,-3,1234.25\n3:00,0.125,7\nSum,-1.375,1261.25\n",
    "labels": 'run,x,y\n#1,1.5,20\n"b; 2, ""c""\nd",-3,1234.25\n5" pipe,0.125,7\n',
    "numbered labels": "run,x,y\n#1,1.5,20\n#2,-3,1234.25\n#3,0.125,7\n",
    "labels called max": "mode,x,y\nmax,1.5,20\nmin,-3,1234.25\nmax,0.125,7\n",
    "a last label called max": "mode,x,y\nidle,1.5,20\npart,-3,1234.25\nmax,0.125,7\n",
    "a setting is off": "Bench,A,B\nFilter,off,off\nid,x,y\na,1.5,20\nb,-3,1234.25\nc,0.125,7\n",
    "labels with spaces": "test name\tx\ty\nrun 1\t1.5\t20\nrun 2\t-3\t1234.25\nrun 3\t0.125\t7\n",
    "rows that end early": "x,y,remark\n1.5,20\n-3,1234.25,hot\n0.125,7\n",
}


@pytest.mark.parametrize("form", SAME)
def test_forms_of_one_table(opened, form):
    table = opened(SAME[form])
    assert table.numeric == ("x", "y")
    assert_array_equal(table.read().values, XY)
    ((block, cells),) = table.records()
    assert_array_equal(block.values, XY)
    assert [float(cell) for cell in cells["y"].to_pylist()] == [20, 1234.25, 7]


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
@pytest.mark.parametrize("names", [("T [°C]", "n"), ("t µs", "Höhe²"), ("Débit €", "Maß")])
def test_encodings(opened, encoding, names):
    table = opened(("\t".join(names) + "\r\n" + BODY.replace(",", "\t")).encode(encoding))
    assert table.names == names
    assert_array_equal(table.read().values, XY)


def test_another_code_page_is_named_by_the_user(opened):
    content = ("Ток,Напряжение\n" + BODY).encode("cp1251")
    assert "--encoding" in opened(content).notes[0]
    assert opened(content, encoding="cp1251").names == ("Ток", "Напряжение")


@pytest.mark.parametrize("mark", ["\x1a", "\0"])
def test_an_end_of_file_mark(opened, mark):
    assert_array_equal(opened("x,y\n" + BODY * 20 + mark).read().values, XY * 20)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_lie_deep_in_the_file(opened, encoding):
    table = opened(("x,remark\n" + "1.5,fine\n" * 50_000 + "2.5,30 °C\n").encode(encoding))
    *_, (_, cells) = table.records()
    assert cells["remark"][-1].as_py() == "30 °C"


def test_compressed_text_and_misleading_extensions(opened):
    assert_array_equal(opened(gzip.compress(CLEAN.encode()), "a.csv.gz").read().values, XY)
    for name in ("a.xls", "a.mat", 'it\'s a "file"'):
        assert_array_equal(opened(CLEAN, name).read().values, XY)


@pytest.mark.parametrize(
    "text",
    [
        BODY,
        "\ufeff" + BODY,
        "Bench\n\n" + BODY,
        BODY.replace(",", ";").replace(".", ","),
        BODY.replace(",", "  ").replace(".", ","),
        "   1.5000000e+00   2.0000000e+01\n  -3.0000000e+00   1.2342500e+03\n 1.25e-01 7\n",
    ],
)
def test_no_header(opened, text):
    table = opened(text)
    assert table.names == ("column1", "column2")
    assert_array_equal(table.read().values, XY)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("T,V\nK,V\n1,2\n", ("T", "V")),
        ("Operator,Kim\nt,V\n1,2\n", ("t", "V")),
        ("in,in,out\na,b,c\n1,2,3\n", ("a", "b", "c")),
        ("T,T,p\n1,2,3\n", ("T_1", "T_2", "p")),
        ("T,T,T_1\n1,2,3\n", ("T_2", "T_3", "T_1")),
        ("a,,c\n1,2,3\n", ("a", "column2", "c")),
        ("%CO,%O2\n1,2\n", ("%CO", "%O2")),
        ("error\n1\n2\n", ("error",)),
        ("Error 1,Error 2\n1,2\n", ("Error 1", "Error 2")),
        ("#,x\n1,2\n2,3\n", ("#", "x")),
        ('"Speed\n[rpm]", y \n1,2\n', ("Speed [rpm]", "y")),
        ("T, °C;p, bar\n1,5;2,5\n", ("T, °C", "p, bar")),
        ("Time (s) Speed [rpm]\n1 2\n3 4\n", ("Time (s)", "Speed [rpm]")),
        ("Engine speed   Fuel flow\n1 2\n3 4\n", ("Engine speed", "Fuel flow")),
        ("Sensor 1   Sensor 2\n1 2\n3 4\n", ("Sensor 1", "Sensor 2")),
        ("Engine speed\n1\n2\n", ("Engine speed",)),
        ("load,1000,2000\n1,2.5,3\n2,4,5\n", ("load", "1000", "2000")),
        (",0,1\n0,2.5,3\n1,4,5\n", ("column1", "0", "1")),
    ],
)
def test_names(opened, text, names):
    assert opened(text).names == names


def test_columns_are_found_by_name(opened):
    table = opened("t,T,Fly Ash,p [bar],meas.Voltage,a,a\n1,2,3,4,5,6,7\n")
    found = [table.column(name) for name in ("t", "T", " fly ash", "FLY_ASH", "P", "voltage", 6)]
    assert found == [0, 1, 2, 2, 3, 4, 6]
    assert_array_equal(table.read(["p[bar]", 0, "t"]).values, [[4, 1, 1]])
    for wrong in ("Fly Ahs", "p [kPa]", ""):
        with pytest.raises(InputError, match="Choose from: t, T, Fly Ash"):
            table.column(wrong)
    with pytest.raises(InputError, match="could be any of 't', 'T'"):
        table.column("t ")
    with pytest.raises(InputError, match="could be any of 'a_1', 'a_2'"):
        table.column("a")
    with pytest.raises(InputError, match="at most 6"):
        table.column(7)


@pytest.mark.parametrize("gap", ["", " ", "NA", " n/A ", "NaN", "null", "-", "#N/A", "#DIV/0!"])
@pytest.mark.parametrize("row", range(3))
def test_an_empty_cell_keeps_its_row(opened, gap, row):
    rows = [[str(x), str(y)] for x, y in XY]
    rows[row][0] = gap
    block = opened("x,y\n" + "".join(",".join(cells) + "\n" for cells in rows)).read()
    assert np.argwhere(np.isnan(block.values)).tolist() == [[row, 0]]
    assert block.lines.tolist() == [2, 3, 4]


def test_rows_of_nothing_but_gaps_are_kept(opened):
    block = opened("x,y\nNaN,NaN\n1,2\n3\n#N/A,#N/A\n").read()
    assert_array_equal(block.values, [[NAN, NAN], [1, 2], [3, NAN], [NAN, NAN]])


@pytest.mark.parametrize("above", ["x,y\n", "x,y\nrpm,Nm\n", CLEAN, CLEAN + "\n"])
@pytest.mark.parametrize(
    "row", ["error,error", "ERR 12,n/a", "invalid,overflow", "OL,", ",error", "<0.1,<0.5"]
)
def test_a_failed_first_or_last_row_is_no_heading_or_footer(opened, above, row):
    text, line = f"{above}{row}\n" + BODY * (BODY not in above), above.count("\n") + 1
    with pytest.raises(InputError, match=f"row {line}, column .* is not a number"):
        opened(text).read()


def test_a_last_row_of_gaps_is_kept_after_a_blank_row(opened):
    assert opened("id,x,y\na,1,2\nb,2,3\n\nc,n/a,n/a\n").read().lines.tolist() == [2, 3, 5]


def test_rows_that_are_passed_over_are_counted_and_quoted(opened):
    table = opened("n,M\nx,y\nrpm,Nm\n" + BODY + "\nkaputt,kaputt\nTotal,3\n")
    table.read()
    assert table.notes[1:] == [
        "Passed over 1 row under the names: 'rpm, Nm'",
        "Passed over 1 row above the names: 'n, M'",
        "Passed over 2 rows as a footer, from row 8: 'kaputt, kaputt', 'Total, 3'",
    ]


def test_tabs_around_empty_cells_keep_the_columns_apart(opened):
    assert_array_equal(opened("1\t\t3\n4\t5\t\n").read().values, [[1, NAN, 3], [4, 5, NAN]])


def test_lines_are_the_file_s_own(opened):
    text = 'Title\n\nx,note\n1,a\n\n2,"b\nc"\n# remark\n3,d\n'
    assert opened(text).read().lines.tolist() == [4, 6, 9]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n1,abc\n2,3\n4,5\n", "row 2, column 'y': 'abc' is not a number"),
        ("x,y\nabc,1\n2,3\n4,5\n", "row 2, column 'x'"),
        ("x,y\n1,2\n3,4\nabc,5\n", "row 4, column 'x'"),
        ("x,y\n1,2\n3,4\n5,12 V\n", "row 4, column 'y': '12 V'"),
        ("x,y\n1,2\noff,off\n3,4\n", "row 3, column 'x'"),
        ("x,y,z\n1,,\n2,,\noff,off,off\n" + "3,4,5\n" * 9, "row 4, column 'x'"),
        ("x,y\n1,2\n3,4\n\na,b\n5,6\n7,8\n9,9\n", "row 5, column 'x'"),
        ("about 1,2,3\n4,5,6\n7,8,9\n", "row 1, column 'column1'"),
        ("x;y\n1,5;2\n2,5;2\n3.5;2\n", "row 4, column 'x'.*decimal comma"),
        ("x,y\n1,5,2,5\n3,5,4,5\n", "row 2 has 4 cells.*decimal comma"),
        ("x,y,\n1,5,2,\n3,5,4,\n", "row 2 has 4 cells"),
        ("x,y\n1,2\n1,234.5,2\n", "row 3 has 3 cells"),
        ("x,y\n" + "1,2\n" * 2000 + "1,2,3\n", "row 2002 has 3 cells"),
        ("x,y,\n" + "1,2,\n" * 2000 + "1,2,3\n", "row 2002 has 3 cells"),
        ("x y z\n1 2 3\n4 5\n6 7 8\n", "row 3 has 2 cells.*NaN"),
        ("engine speed fuel flow\n1 2\n3 4\n", "4 words for 2 columns.*--header 0"),
        ('x,y,note\n1,2,a\n3,4,"b\n5,6,c\n', "quotation mark in row 3"),
        ("x,y,note\n" + "1,2,a\n" * 2000 + '3,4,"b\n5,6,"c\n', "quotation mark in row 2002"),
        ('"Bench 4\n' + CLEAN, "quotation mark in row 1"),
        ('"x,y"\n"1.5,20"\n"3.5,7"\n', r"Row 3 has the cells \['3.5,7'\]"),
        ("x~y\n1~2\n", "--separator"),
        ("x,y\n1,2\n3,4\n,off\n", "row 4, column 'y'"),
        ("x,y\n1,2\n3,off\n4,off\n", "row 3, column 'y'"),
        ("x,y\n10%,2\n20%,4\n", "row 2, column 'x': '10%'"),
        ("x y\n1.5 20;\n2.5 30;\n", "row 2, column 'y': '20;'"),
        ('x,y\n="1.5",2\n="2.5",3\n', "row 2, column 'x'"),
        ("x,y\n1,2\n####,5\n3,4\n", "row 3, column 'x': '####'"),
        ("x,y\n1,2\n#NAAM?,5\n3,4\n", "row 3, column 'x'"),
        ("id,x,y\na,error,timeout\nb,1,2\nc,2,3\n", "row 2, column 'x'"),
        ("error,error\n" + BODY, "row 1, column 'column1'"),
        ("7,8\n" + CLEAN, "row 2.*--header 2"),
        ("x,2\n0.1,5\n0.2,7\n", "row 1.*--header 1"),
        ("x,y\n(1.5),2\n2.5-,4\n", "row 2, column 'x'"),
        ("", "is empty"),
        ("x,y\n", "no rows of numbers"),
        ("# Created by Octave\n# name: x\n# type: matrix\n 1\n 2\n", "save -v7"),
        (bytes(range(256)) * 9, "not text"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_faults_are_named(opened, text, message):
    with pytest.raises(InputError, match=message):
        opened(text).read()


@pytest.mark.parametrize(
    ("text", "flag", "readings"),
    [
        ("x;y\n1,234;5\n2,500;6\n", "decimal", {",": [1.234, 2.5], ".": [1234, 2500]}),
        ("x;y\n1.234;5\n2.500;6\n", "decimal", {".": [1.234, 2.5], ",": [1234, 2500]}),
        ("x\ty\n850\t5\n2.500\t6\n", "decimal", {".": [850, 2.5], ",": [850, 2500]}),
        ('x,y\n"1,234",5\n7,6\n', "decimal", {",": [1.234, 7], ".": [1234, 7]}),
        ("x\n1,5\n2,25\n", "decimal", {",": [1.5, 2.25]}),
        ("x\n1,5\n2,25\n", "separator", {",": [1, 2]}),
        ("0,1\n2.5,3.5\n4.5,5.5\n", "header", {1: [2.5, 4.5], 0: [0, 2.5, 4.5]}),
        ("400,500,600\n2.5,3.5,1.5\n", "header", {True: [2.5], False: [400, 2.5]}),
    ],
)
def test_what_is_ambiguous_names_the_option_that_settles_it(opened, text, flag, readings):
    with pytest.raises(InputError, match=f"{flag}=.*--{flag}"):
        opened(text).read()
    for value, first_column in readings.items():
        assert opened(text, **{flag: value}).read(0).values.ravel().tolist() == first_column


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("x;y\n1,234;0,5\n", 1.234),
        ("x;y\n1,234;0.5\n", 1234),
        ("x;y\n1.234;0,5\n", 1234),
        ('x,y\n1.234,"0,5"\n', 1234),
        ("x,y\n1.234,5\n7,8\n", 1.234),
        ("x y\n1 200\n2 300\n", 1),
        ("x y\n1.234 5\n7 8\n", 1.234),
        ("x\ty\n1.234\t5\n7.000\t8\n", 1.234),
        ("x;y\n1.234;5\n1.234.567;5\n", 1234),
        ("x;t\n1,234;01.02.2024\n0,123;02.02.2024\n", 1.234),
    ],
)
def test_other_cells_settle_the_decimal_mark(opened, text, first):
    assert opened(text).read().values[0, 0] == first


def test_an_ambiguous_column_that_is_not_used_does_no_harm(opened):
    assert opened("x;y\n1,234;5\n").read("y").values.tolist() == [[5]]


@pytest.mark.parametrize(
    ("early", "late", "values"),
    [("1,234", "0,5", [1.234, 0.5]), ("1,234", "0.5", [1234, 0.5]), ("7", "2,5", [7, 2.5])],
)
def test_evidence_deep_in_the_file(opened, small_chunks, early, late, values):
    table = opened("x;y\n" + f"{early};1\n" * 5000 + f"{late};1\n" + f"{early};1\n" * 500)
    assert table.read().values[[0, 5000], 0].tolist() == values


def test_ambiguity_deep_in_the_file(opened, small_chunks):
    with pytest.raises(InputError, match=r"row 5002, column 'x'.*--decimal"):
        opened("x;y\n" + "7;1\n" * 5000 + "1.500;1\n").read()


def test_columns_that_start_late_or_never(opened, small_chunks):
    table = opened("x,period,late,never,remark\n1,4,,,\n" + "1,,,,\n" * 3000 + "2,,5,,hot\n")
    assert table.numeric == ("x", "late")
    assert table.read("period").values[0, 0] == 4


def test_blocks_stream_and_start_again(opened, small_chunks):
    rows = [f'{n},"a\n{n},5"\n' if n % 7 == 0 else f"{n},b\n" for n in range(4000)]
    table = opened("x,note\n" + "".join(rows) + "End\n")
    for _ in range(2):
        blocks = list(table.blocks("x"))
        assert max(len(block.lines) for block in blocks) < 1000
        assert_array_equal(np.concatenate([block.values[:, 0] for block in blocks]), range(4000))
    assert blocks[-1].lines[-1] == 1 + 4000 + 572
    assert table.notes == ["Passed over 1 row as a footer, from row 4574: 'End'"]


def test_records_keep_text_and_respell_numbers(opened):
    ((block, cells),) = opened('id;x;y\n"a;1,5";1.234,5;\n007b;2;n/a\n').records("x")
    assert cells.to_pydict() == {"id": ["a;1,5", "007b"], "x": ["1234.5", "2"], "y": ["", "n/a"]}
    assert block.values.tolist() == [[1234.5], [2]]


def test_a_unit_is_no_name(opened):
    with pytest.raises(InputError, match="Choose from: U, I"):
        opened("U,I\nV,A\n1,2\n").column("A")


def test_header_picks_the_row(opened):
    text = "n,M\nEngine speed,Torque\n1,2\n"
    assert opened(text).names == ("Engine speed", "Torque")
    assert opened(text).column("M") == 1
    assert opened(text, header=1).names == ("n", "M")
    assert opened(text, header=1).read().lines.tolist() == [3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"separator": "ab"}, "Unknown separator"),
        ({"separator": "."}, "separator cannot"),
        ({"decimal": ";"}, "Unknown decimal"),
        ({"decimal": ","}, "row 2, column 'x'.*--decimal"),
        ({"header": -1}, "header must be at least 0"),
        ({"header": 9}, "header is row 9"),
        ({"encoding": "hex"}, "Unknown encoding"),
        ({"encoding": "utf-16"}, "data.csv"),
        ({"sheet": 1}, "--sheet.*does not apply"),
    ],
)
def test_bad_options(opened, options, message):
    with pytest.raises(InputError, match=message):
        opened(CLEAN, **options).read()


def test_what_is_no_file(tmp_path):
    for path, message in ((tmp_path / "no.csv", "No such file"), (tmp_path, "folder"), (3, "path")):
        with pytest.raises(InputError, match=message):
            open_table(path)


def test_an_endless_row_is_refused(opened, monkeypatch):
    monkeypatch.setattr(chunks, "LONGEST_ROW", 10**5)
    with pytest.raises(TooLargeError):
        opened("1," * 10**5)
