"""Users' names and folders."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mobydic import InputError
from mobydic.export import export_c, export_vhdl, identifier
from mobydic.export.names import checked_name, quoted
from tests.export.support import STRICT, needs, random_function, run

AWKWARD = [
    "engine speed",
    "température °C",
    "温度 \u202e",
    'it\'s "hot"',
    "*/ #error /* \uff0a\uff0f",
    "ends in \\",
    "??/\nint x;\r\x0b\x85\x00",
    "{{ name }} %s",
    "while",
]
F = random_function(0, [(0, 1), (1,)], uneven=1)
EXPORTS = pytest.mark.parametrize("export", [export_c, export_vhdl])


def code_of(report):
    texts = [path.read_text("ascii") for path in report.files]
    comments = r"--.*" if report.files[0].suffix == ".vhd" else r"(?s)/\*.*?\*/"
    return re.sub(comments, "", "".join(texts))


@EXPORTS
@pytest.mark.parametrize("text", AWKWARD)
def test_names_and_units_change_only_comments(text, export, tmp_path):
    named = replace(F, input_names=(text, text), output_names=(text,))
    report = export(named, tmp_path / "named", input_units=[text, text], output_units=text)
    assert code_of(report) == code_of(export(F, tmp_path / "plain"))


@needs("gcc", "ghdl")
@EXPORTS
def test_awkward_names_and_folders_build(export, tmp_path):
    f = random_function(0, [(k,) for k in range(len(AWKWARD))], input_names=AWKWARD)
    assert export(f, tmp_path / "-o 'é' \"$x\"").verify(f.domain).points == 2


@given(st.text('*/?\\"\n a') | st.text())
def test_quoted_text_is_one_line_of_inert_ascii(text):
    assert re.fullmatch(r'"[ !#-~]*"', quoted(text))
    assert not re.search(r"\*/|/\*|\?\?", quoted(text))


@EXPORTS
@pytest.mark.parametrize("name", [*AWKWARD, "", "2d", "../up", "a__b", "abs", "x" * 65])
def test_an_unusable_name_is_refused_with_one_that_works(name, export, tmp_path):
    with pytest.raises(InputError, match="Try name=") as refusal:
        export(F, tmp_path, name)
    assert not list(tmp_path.iterdir())
    proposed = re.search(r"Try name='(\w+)'", str(refusal.value))[1]
    assert export(F, tmp_path, proposed).files[0].stem == proposed


@given(st.text(), st.sampled_from(["C", "VHDL"]))
def test_identifier_gives_a_usable_name_for_any_text(text, language):
    name = identifier(text, language)
    assert checked_name(name, language) == name


def renamed_copies(report, language):
    """Write the export once more for each word of its own code that is allowed as a name."""
    words = set(re.findall(r"\b[A-Za-z]\w*", re.sub(r'".*?"', "", code_of(report))))
    names = {word if language == "C" else word.lower() for word in words}
    for name in sorted(name for name in names if identifier(name, language) == name):
        for path in report.files:
            text = path.read_text().replace("zzz", name).replace("ZZZ", name.upper())
            path.with_name(path.name.replace("zzz", name)).write_text(text)
        yield name


@needs("gcc")
@pytest.mark.parametrize("dtype", ["double", "int32"])
def test_no_word_of_the_c_breaks_it_as_a_name(dtype, tmp_path):
    report = export_c(replace(F, outside="extend"), tmp_path, "zzz", dtype)
    names = [name for name in renamed_copies(report, "C") if "zzz" not in name.lower()]
    assert {"x", "y", "cell"} <= set(names)
    sources = [name + ending for name in names for ending in (".c", "_test.c")]
    run("gcc", *STRICT, "-fsyntax-only", *sources, folder=tmp_path)


@needs("ghdl")
@pytest.mark.parametrize("architecture", ["fast", "small"])
def test_no_word_of_the_vhdl_breaks_it_as_a_name(architecture, tmp_path):
    report = export_vhdl(F, tmp_path, "zzz", architecture=architecture)
    names = [name for name in renamed_copies(report, "VHDL") if "zzz" not in name]
    assert {"clk", "position"} <= set(names)
    sources = [name + ending for name in names for ending in (".vhd", "_tb.vhd")]
    run("ghdl", "-a", "--std=08", *sources, folder=tmp_path)


@EXPORTS
def test_an_export_touches_only_its_own_files(export, tmp_path):
    others = [tmp_path / name for name in ("main.c", "table.o", "notes.txt", "old.vhd")]
    for path in others:
        path.write_text("mine")
    first = [path.read_bytes() for path in export(F, tmp_path).files]
    report = export(F, str(tmp_path))
    assert [path.read_bytes() for path in report.files] == first
    assert set(tmp_path.iterdir()) == {*others, *report.files}
    assert all(path.read_text() == "mine" for path in others)


def test_a_failed_write_leaves_the_old_export_whole(tmp_path, monkeypatch):
    before = {path: path.read_bytes() for path in export_c(F, tmp_path).files}
    write = Path.write_text

    def fill_the_disk(path, text, **options):
        if "test" in path.name:
            raise OSError("No space left on device")
        write(path, text, **options)

    monkeypatch.setattr(Path, "write_text", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        export_c(F, tmp_path, dtype="int16")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_file_or_a_folder_in_the_way_is_named(tmp_path):
    (tmp_path / "table.c").mkdir()
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=r"table\.c is a folder"):
        export_c(F, tmp_path)
    with pytest.raises(InputError, match="is a file"):
        export_c(F, tmp_path / "file")
    with pytest.raises(InputError, match="folder must be a path"):
        export_c(F, None)
