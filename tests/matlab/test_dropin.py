"""The drop-in .m files, under Octave."""

import os
import shutil
import site
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import loadmat

import mobydic
from matlab_ref import replay
from mobydic import matlab
from mobydic.matlab import dropin
from tests.octave import failure, needs_octave, octave

pytestmark = needs_octave

AWKWARD = 'it\'s "a" $HOME %PATH% `x` [1] (b); é'
BARE = {"PATH": os.defpath} | dict.fromkeys(["VIRTUAL_ENV", "CONDA_PREFIX", "MOBYDIC_PYTHON"])


@pytest.fixture
def run(tmp_path):
    """Run a script with no hint of where Python is, and check that it leaves no files behind."""
    scratch = tmp_path / f"scratch {AWKWARD}"
    scratch.mkdir()

    def run(script, given=None, path=(), **environment):
        variables = BARE | {"TMPDIR": scratch, "TMP": scratch} | environment
        out = octave(script, tmp_path, given, path=path or [dropin.folder()], environment=variables)
        assert not list(scratch.iterdir())
        return out

    return run


@pytest.fixture
def data(rng):
    X, Xt = rng.random((120, 2)), rng.random((40, 2))
    Y, Yt = (
        np.sin(3 * x[:, :1]) + x[:, 1:] ** 2 + rng.normal(0, 0.1, (len(x), 1)) for x in (X, Xt)
    )
    return {"X": X, "Y": Y, "Xt": Xt, "Yt": Yt, "D": np.array([[0.0, 0], [1, 1]])}


def numbers(value):
    """Every number in a value from a MAT file, with the shapes of what holds them."""
    if value.dtype.names:
        kept = [name for name in value.dtype.names if name not in ("solver", "test_error")]
        return {name: numbers(value[name].item()) for name in kept}
    if value.dtype == object:
        return {(value.shape, k): numbers(entry) for k, entry in enumerate(value.flat)}
    return value


def assert_same(ours, recorded, where):
    if isinstance(recorded, dict):
        for key, entry in recorded.items():
            assert_same(ours[key], entry, f"{where} {key}")
    else:
        assert replay.difference(ours, recorded) <= replay.TOLERANCE, where


@pytest.mark.exhaustive
def test_the_recording_script_runs_unchanged(run, tmp_path, capsys):
    script = "mkdir('cases'); record_reference('cases', 1, {'ridge', 'hierarchical'});"
    run(script, path=[dropin.folder(), replay.CASES.parent])
    assert replay.main([str(tmp_path / "cases")]) == 0
    assert "28 of 28 cases" in capsys.readouterr().out


@pytest.mark.exhaustive
def test_the_recorded_inputs_give_the_recorded_results(run, tmp_path):
    # The cases were recorded after the bases, so those go first and the random inputs are the same.
    script = "record_reference(pwd, 1, {'bases', 'ridge', 'hierarchical'});"
    run(script, path=[dropin.folder(), replay.CASES.parent])
    cases = [p for p in replay.CASES.iterdir() if p.name.startswith(("basis", "ridge", "hier"))]
    assert len(cases) == 40
    for path in cases:
        ours, recorded = (loadmat(p, mat_dtype=True) for p in (tmp_path / path.name, path))
        skipped = {"simplices"}  # their order is the interpreter's
        if path.match("hierarchical*order1.mat"):
            skipped.add("w")  # the toolbox's system is singular
        for name in recorded.keys() - skipped:
            if not name.startswith("__"):
                assert_same(numbers(ours[name]), numbers(recorded[name]), f"{path.name} {name}")
        if "simplices" in recorded:
            assert ours["simplices"].shape == recorded["simplices"].shape
            assert replay.differences(tmp_path / path.name)["simplices"] <= replay.TOLERANCE


@pytest.mark.exhaustive
def test_the_forms_of_version_1(run, data):
    X, Y, Xt, Yt, D = data.values()
    script = """
        ridgeRegression(X, Y', 3, struct());
        out.a = ans.eval(Xt);
        options.order = true;
        [f, out.info] = ridgeRegression(single(X), Y, int8([4 3]), Xt, Yt, D, options);
        out.b = f.eval(Xt);
        [f, out.plain] = ridgeRegression(X, Y, {0:0.25:1, [0; 0.3; 1]}, [], [], D);
        out.c = eval(f, Xt);
        out.facts = [f.np, f.nb, f.getNumberOfDimensions(), f.getNumberOfFunctions(), f.P{2}];
        out.D = f.getDomain();
        out.outside = f.eval([2 0; 0 NaN]);
        g = pwas(f);
        g = g.setWeights(ones(1, 15));
        out.copies = [g.eval([0.5 0.5]), isequal(f.eval(Xt), out.c), isa(f, 'pwas')];
        f
    """
    out = run(script, data)
    assert_allclose(out["a"], matlab.ridgeRegression(X, Y, 3)[0].eval(Xt)[:, 0])
    f, info = matlab.ridgeRegression(X.astype("f"), Y, [4, 3], Xt, Yt, D, {"order": 1})
    assert_allclose(out["b"], f.eval(Xt)[:, 0])
    assert out["info"] == pytest.approx(info)
    f, _ = matlab.ridgeRegression(X, Y, [np.linspace(0, 1, 5), [0, 0.3, 1]])
    assert_allclose(out["c"], f.eval(Xt)[:, 0])
    assert out["plain"]["test_error"].size == 0
    assert_array_equal(out["facts"], [4, 2, 15, 2, 1, 0, 0.3, 1])
    assert_array_equal(out["D"], D)
    assert np.isnan(out["outside"]).all()
    assert_array_equal(out["copies"], 1)
    assert "x_2: 0 to 1 in 2 intervals" in out["printed"]


def test_constraints_as_cells_and_as_struct_arrays(run, data):
    script = """
        options = struct('lambda', 0.01, 'solver', 'quadprog');
        options.constraints{1} = struct('type', 'bounds', 'lbound', 0.2, 'ubound', 1.5);
        options.constraints{2} = struct('type', 'equality', 'variables', 'x1 = 0', 'value', 0.5);
        out.a = getWeights(ridgeRegression(X, Y, 4, D, options));
        c(1).type = 'bounds'; c(1).lbound = 0.2; c(1).ubound = 1.5;
        c(2).type = 'equality'; c(2).variables = {'x1 = 0'}; c(2).value = 0.5;
        options.constraints = c;
        out.b = getWeights(ridgeRegression(X, Y, 4, D, options));
    """
    out = run(script, data)
    assert_array_equal(out["a"], out["b"])
    assert_allclose(out["a"][::5], 0.5, atol=1e-7)
    assert out["a"].max() == pytest.approx(1.5)


def test_a_sum_is_an_array_and_a_cell_array(run, data):
    X, Y, Xt, Yt, _ = data.values()
    script = """
        split = @(X) {X(:, 1), sparse(X(:, 2))};
        [f, out.info] = hierarchicalRidgeRegression(split(X), {Y, Y}, {5, 3}, split(Xt), Yt, ...
                                                    {[0; 1], [0; 1]}, struct('verbose', 1));
        out.y = f(1).eval(Xt(:, 1)) + f{2}.eval(Xt(:, 2));
        out.count = [numel(f), length(f), f(end).np];
    """
    out = run(script, data)
    parts, info = matlab.hierarchicalRidgeRegression(
        np.hsplit(X, 2), Y, [5, 3], np.hsplit(Xt, 2), Yt, [[0, 1], [0, 1]]
    )
    assert_allclose(out["y"], (parts[0].eval(Xt[:, 0]) + parts[1].eval(Xt[:, 1]))[:, 0])
    assert out["info"] == pytest.approx(info)
    assert_array_equal(out["count"], [2, 2, 3])
    assert "Choosing lambda by the test rule" in out["printed"]


def test_the_members_of_version_2(run, tmp_path):
    script = """
        f = pwasFunction(struct('xmin', [0 -1], 'xmax', [1 3]), {[0 0.2 1], 1}, [1:6; 2:2:12]');
        f = f.setInputNames({'speed', 'T °C'}).setOutputNames({'a'; 'b'});
        out.y = f.eval([0.1 0.6; 0 2], 2);
        [out.Hd, out.Kd] = f.getDomain();
        out.facts = [f.isUniform(), f.getDomainDimensions(), f.getCodomainDimensions()];
        out.names = f.getOutputNames();
        out.G = full(f.alphaBasis([0.1 0.6 2; 0 2 0]));
        out.c = f.generateC(struct('folder', 'c code'));
        out.vhdl = f.generateVHDL(1, struct('inputResolution', 10));
        out.cost = GCVcost(2, 1, sparse([1; 1]), [1; 3], 1, 2);
    """
    out = run(script)
    weights = np.outer(range(1, 7), [1, 2])
    f = matlab.pwasFunction({"xmin": [0, -1], "xmax": [1, 3]}, [[0, 0.2, 1], 1], weights)
    assert_allclose(out["y"], f.eval([[0.1, 0.6], [0, 2]], 2)[0])
    for ours, expected in zip((out["Hd"], out["Kd"]), f.getDomain(), strict=True):
        assert_array_equal(ours, expected)
    assert_array_equal(out["facts"], [0, 2, 2])
    assert list(out["names"]) == ["a", "b"]
    assert_allclose(out["G"][:2], f.alphaBasis([[0.1, 0], [0.6, 2]]).toarray(), atol=1e-15)
    assert np.isnan(out["G"][2]).any()
    assert '"T degC"' in Path(out["c"]["folder"], "pwas_fun.h").read_text()
    assert (tmp_path / "FPGA_circuit_1" / "pwasFunction.vhd").exists()
    assert out["vhdl"]["latency"] == 7
    assert out["cost"] == pytest.approx((2 / 0.75) ** 2 / 2)


def test_results_have_the_toolbox_shapes(run, tmp_path):
    script = """
        f = pwasFunction(struct('xmin', [0 -1], 'xmax', [1 3]), [2 1], [1:6; 2:2:12]');
        r = f.generateVHDL(struct('inputRepresentation', 'unsigned', 'generateInterface', true));
        out.codes = r.scale_x.A * [0.25; 2] + r.scale_x.b;
        out.ends = [r.scale_x.A * r.range.xmax + r.scale_x.b, r.range.xmax_cir, r.range.xmin_cir];
        out.values = r.scale_u.A * r.range.umin_cir + r.scale_u.b;
        c = f.generateC(2, struct());
        out.counts = [r.latency, r.memory_size, c.memory_size];
        out.columns = [isequal(f.getNumberOfPartitions(), [2; 1]), ...
                       isequal(f.getInputNames(), {'x_1'; 'x_2'}), ...
                       isequal(f.setOutputNames({'a', 'b'}).getOutputNames(), {'a'; 'b'})];
    """
    out = run(script)
    assert_allclose(out["codes"], [4095 / 4, 4095 * 3 / 4])
    assert_allclose(out["ends"], [[4095, 4095, 0]] * 2)
    assert_allclose(out["values"], [1, 2])
    assert_array_equal(out["counts"], [6, 12, 6])
    assert out["columns"].all()
    assert (tmp_path / "C_code_1" / "main.c").exists()
    assert (tmp_path / "FPGA_circuit_1" / "pwasFunctionInterface.vhd").exists()


@pytest.mark.exhaustive
def test_a_sensors_whole_struct_passes_but_a_typing_error_does_not(run, data):
    script = """
        opts = struct('np', 3, 'lambda', 1e-6, 'Ts', 0.1, 'domain', struct('umin', 0));
        out.w = getWeights(ridgeRegression(X, Y, opts));
        out.parts = numel(hierarchicalRidgeRegression({X(:, 1), X(:, 2)}, Y, opts));
        opts.lamda = 1;
    """
    out = run(script + failure("ridgeRegression(X, Y, opts)", "typo"), data)
    f, _ = matlab.ridgeRegression(data["X"], data["Y"], {"np": 3, "lambda": 1e-6})
    assert_allclose(out["w"], f.getWeights()[:, 0])
    assert out["parts"] == 2
    assert "Did you mean 'lambda'" in out["typo"]


def test_text_and_the_current_folder_reach_python_whatever_the_shell_does(run, tmp_path):
    # Like cmd.exe in a UNC folder, this starts Python elsewhere. It keeps a copy of the request.
    python = tmp_path / "elsewhere" / "python"
    python.parent.mkdir()
    python.write_text(
        f'#!/bin/sh\ncd "{python.parent}"\ncp "$4/request.mat" .\nexec "{sys.executable}" "$@"\n'
    )
    python.chmod(0o700)
    script = """
        mkdir('温度'); cd('温度');
        f = pwasFunction(struct('xmin', [0 0], 'xmax', [1 1]), 1, 1:4).setInputNames({'T °C', ''});
        f.generateC(struct('folder', 'Prüfstand', 'dtype', ''));
        cd('..');
    """
    run(script, MOBYDIC_PYTHON=python)
    assert '"T degC"' in (tmp_path / "温度" / "Prüfstand" / "pwas_fun.h").read_text()
    # MATLAB would have garbled anything but ASCII in the file's character arrays.
    assert repr(loadmat(python.with_name("request.mat"))).isascii()


def test_matlab_is_told_which_methods_have_no_result(run):
    script = """
        f = pwas([0; 1], 1);
        count = @(varargin) numArgumentsFromSubscript(f, substruct(varargin{:}), []);
        out.none = [count('.', 'plot', '()', {}), count('{}', {1}, '.', 'disp')];
        out.one = [count('.', 'eval', '()', {0}), count('.', 'np'), count('{}', {1})];
    """
    out = run(script)
    assert_array_equal(out["none"], 0)
    assert_array_equal(out["one"], 1)


@pytest.fixture
def _no_graphics(tmp_path):
    """Octave may have no graphics, so these stand in for its drawing functions."""
    for name in ("figure", "plot", "trisurf", "triplot", "xlabel", "ylabel", "zlabel"):
        (tmp_path / f"{name}.m").write_text(
            f"function {name}(varargin), global drawn; drawn.{name} = varargin; end"
        )


@pytest.mark.usefixtures("_no_graphics")
def test_a_section_is_plotted(run):
    script = """
        global drawn;
        w = [0 2 3 5 10 12 13 15]';
        f = pwasFunction(struct('xmin', [0 0 0], 'xmax', [2 1 1]), 1, [w, -w]);
        f.plot(struct('dim', [3; 1], 'val', [0.5 1]));
        f.plot(struct('dim', 1, 'val', 0.5), [1 2]);
        out = drawn;
    """
    wrong = ["'dim', 4, 'val', 0", "'dim', [1 1], 'val', [0 0]", "'dim', 1", "'dim', 1, 'val', 7"]
    script += "".join(failure(f"f.plot(struct({sec}))", f"e{k}") for k, sec in enumerate(wrong))
    out = run(script)
    assert_array_equal(list(out["plot"]), [[0, 1], [6, 9]])
    _, x2, x3, y = out["trisurf"]
    assert_allclose(-y, 0.5 + 3 * x2 + 10 * x3)
    assert [out[f"{axis}label"][0] for axis in "xyz"] == ["x_2", "x_3", "y_2"]
    assert "figure" in out
    assert all(out[f"e{k}"].startswith("mobydic:InputError sec") for k in range(len(wrong)))


@pytest.mark.usefixtures("_no_graphics")
def test_what_is_plotted(run):
    script = """
        global drawn;
        f = pwas([0 0 0; 2 1 1], 1, [0 2 3 5 10 12 13 15]);
        plot(pwas([0; 1], 2, [4 5 7])); f.plotPartition(); f.plot();
        out = drawn;
    """
    out = run(script)
    assert_array_equal(list(out["plot"]), [[0, 0.5, 1], [4, 5, 7]])
    triangles, x1, x2, y = out["trisurf"]
    assert_array_equal(triangles, [[1, 2, 4], [1, 3, 4]])
    assert_array_equal(triangles, out["triplot"][0])
    assert_allclose(y, x1 + 3 * x2 + 5)
    assert [out[f"{axis}label"][0] for axis in "xyz"] == ["x_1", "x_2", "y_1"]


@pytest.mark.exhaustive
def test_errors_and_warnings_cross_over(run, data):
    calls = {
        "typo": ("ridgeRegression(X, Y, 3, struct('lamda', 1))", "Did you mean 'lambda'?"),
        "gap": ("ridgeRegression([X; 0 NaN], [Y; 0], 3)", "row 121"),
        "complex": ("ridgeRegression(X, Y * 1i, 3)", "real numbers"),
        "text": (r"ridgeRegression(X, Y, 3, struct('solver', '%d\n é'))", r"%d\\n é"),
        "handle": ("ridgeRegression(X, @sin, 3)", "not a function_handle"),
        "few": ("ridgeRegression(X, Y)", "needs X, Y, and P"),
        "knots": ("pwas([0; 1], [0 0.5 2])", "must increase from 0 to 1"),
        "count": ("pwas(D, 0)", "count of intervals"),
        "weights": ("pwas(D, 1, 1:3)", "each of the 4 vertices"),
        "points": ("eval(pwas(D, 1), ones(2, 3))", "a row of 2 entries"),
        "empty": ("eval(pwas(), 1)", "is empty"),
    }
    script = "".join(failure(call, field) for field, (call, _) in calls.items())
    script += """
        ridgeRegression(X, Y, 3, struct('lambda', 'chi2', 'noise', 1.02 * sqrt(mean(Y .^ 2))));
        [out.warning, out.identifier] = lastwarn();
    """
    out = run(script, data)
    for field, (_, message) in calls.items():
        assert out[field].startswith("mobydic:InputError ")
        assert message in out[field]
    assert out["identifier"] == "mobydic:NoRootWarning"
    assert "however large" in out["warning"]


def test_the_working_folder_cannot_hide_pythons_modules(run, tmp_path):
    (tmp_path / "numpy.py").write_text("raise SystemExit(3)")
    assert_array_equal(run("out.Q = full(QMatrix([0; 1], 1));")["Q"], [[1, -1], [-1, 1]])


def test_the_temporary_folder_is_private_and_a_failed_python_is_named(run, tmp_path):
    python = tmp_path / f"python {AWKWARD}"
    python.write_text('#!/bin/sh\nls -ld "$4"\nexit 9\n')
    python.chmod(0o700)
    error = run(failure("QMatrix([0; 1], 1)", "error"), MOBYDIC_PYTHON=python)["error"]
    assert error.startswith(f"mobydic:PythonFailed The Python {python} gave no answer (status 9)")
    assert "drwx------" in error


def environment_at(prefix):
    """Make a virtual environment that borrows this one's libraries, and says when it runs."""
    venv.create(prefix, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": prefix}))
    lines = [*site.getsitepackages(), "import sys; print('Run by', sys.executable)"]
    (packages / "borrowed.pth").write_text("\n".join(lines))
    return packages


def copy_into(packages):
    source = Path(mobydic.__file__).parent
    shutil.copytree(source, packages / "mobydic", ignore=shutil.ignore_patterns("python.txt"))
    return packages / "mobydic" / "matlab" / "dropin"


def python_used(run, tmp_path, folder, **environment):
    # addpath would get a name that is not ASCII cut short from SciPy's MAT file.
    script = "addpath(getenv('DROPIN')); QMatrix([0; 1], 1);"
    printed = run(script, path=[tmp_path], DROPIN=folder, **environment)["printed"]
    return Path(printed.split("Run by ")[1].splitlines()[0])


def test_a_read_only_environment_finds_its_own_python(run, tmp_path):
    folder = copy_into(environment_at(tmp_path / AWKWARD))
    for path in (folder, folder / "private"):
        path.chmod(0o555)
    other = f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"
    assert python_used(run, tmp_path, folder, PATH=other).parent == tmp_path / AWKWARD / "bin"


def test_a_user_install_finds_the_python_of_its_version(run, tmp_path):
    version = f"python{sysconfig.get_python_version()}"
    packages = tmp_path / ".local" / "lib" / version / "site-packages"
    (environment_at(tmp_path / "system") / "user.pth").write_text(str(packages))
    programs = tmp_path / "system" / "bin"
    used = python_used(run, tmp_path, copy_into(packages), PATH=f"{programs}:{os.defpath}")
    assert used == programs / version


def test_a_checkout_finds_the_environment_beside_it(run, tmp_path):
    (environment_at(tmp_path / "clone" / ".venv") / "own.pth").write_text(str(tmp_path / "clone"))
    used = python_used(run, tmp_path, copy_into(tmp_path / "clone"))
    assert used == tmp_path / "clone" / ".venv" / "bin" / "python"


def test_no_python_is_an_error_with_the_remedy(run, tmp_path):
    folder = shutil.copytree(
        dropin.folder(), tmp_path / "copy", ignore=shutil.ignore_patterns("__pycache__")
    )
    error = run(failure("QMatrix([0; 1], 1)", "error"), path=[folder], PATH=tmp_path)["error"]
    assert error.startswith("mobydic:PythonNotFound")
    assert "MOBYDIC_PYTHON" in error
