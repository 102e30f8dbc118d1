"""Random functions to export, and the tools that build the exports."""

import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from hypothesis import strategies as st

from mobydic import Basis, Grid, PWASFunction

STRICT = ["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Werror"]


def needs(*tools):
    """Skip where a tool is missing, except in CI, where that must fail."""
    missing = [tool for tool in tools if shutil.which(tool) is None]
    skip = bool(missing) and os.environ.get("CI") != "true"
    return pytest.mark.skipif(skip, reason=f"needs {', '.join(missing)}")


def run(*command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def watch_interface(result, entity, inputs, output):
    """Run a wrapper of 12-bit unsigned ports for 100 cycles, on constant codes.

    Return the cycles in which sample is high, those of done, and the first and the last output.
    """
    ports = "".join(f'{port} => "{int(code):012b}", ' for port, code in inputs.items())
    bench = f"""
        library ieee; use ieee.std_logic_1164.all; use ieee.numeric_std.all;
        entity watch is end;
        architecture plain of watch is
          signal clk, reset, sample, done : std_logic := '0';
          signal y : std_logic_vector(11 downto 0);
        begin
          circuit : entity work.{entity} port map (
            clk => clk, ce => '1', reset => reset, {ports}{output} => y,
            sample => sample, done => done);
          process begin
            wait for 1 ns;
            for cycle in 0 to 100 loop
              report "shows " & integer'image(to_integer(unsigned(y)));
              assert sample = '0' report "sample " & integer'image(cycle) severity note;
              assert done = '0' report "done " & integer'image(cycle) severity note;
              reset <= '1'; wait for 1 ns; clk <= '1'; wait for 1 ns; clk <= '0';
            end loop;
            wait;
          end process;
        end;"""
    folder, sources = result["folder"], ["pwasFunction.vhd", f"{entity}.vhd"]
    with open(f"{folder}/watch.vhd", "w") as file:
        file.write(bench)
    run("ghdl", "--synth", "--std=08", "-Werror", *sources, "-e", entity, folder=folder)
    run("ghdl", "-a", "--std=93", *sources, "watch.vhd", folder=folder)
    said = run("ghdl", "--elab-run", "--std=93", "watch", folder=folder)
    samples, results, shown = (
        list(map(int, re.findall(rf"{word} (\d+)", said))) for word in ("sample", "done", "shows")
    )
    return samples, results, np.array([shown[0], shown[-1]])


def random_function(seed, terms, *, outputs=1, uneven=0.5, cells=4, level=0.0, **options):
    """Return a rough function. `uneven` is the chance that an axis has uneven knots."""
    rng = np.random.default_rng(seed)
    inputs = 1 + max(map(max, terms))
    size = 10.0 ** rng.integers(-4, 7, inputs)
    low = size * rng.uniform(-2, 2, inputs)
    high = low + size

    def knots(column):
        axis = np.linspace(low[column], high[column], rng.integers(1, cells + 1) + 1)
        if rng.random() < uneven:
            axis[1:-1] += (axis[1] - axis[0]) * rng.uniform(-0.45, 0.45, len(axis) - 2)
        return axis

    basis = Basis([(Grid(map(knots, columns)), columns) for columns in terms])
    weights = level + rng.normal(size=(basis.size, outputs)) * 100.0 ** np.arange(outputs)
    return PWASFunction(basis, weights[:, 0] if outputs == 1 else weights, **options)


def random_points(f, count, reach=0.0):
    """Return points in the domain, stretched by `reach` times its size on each side."""
    low, high = np.where(np.isfinite(f.domain), f.domain, [[0], [1]])
    units = np.random.default_rng(1).uniform(-reach, 1 + reach, (count, f.inputs))
    return low + (high - low) * units


def random_codes(model, count):
    """Return codes from all over the word, a fifth of them at its ends."""
    least, most = model.x.word.limits
    spare = (most - least) // 8
    shape = (count, len(model.x.step))
    return np.clip(
        np.random.default_rng(2).integers(least - spare, most + spare + 1, shape), least, most
    )


def error_in_codes(f, model, codes, results):
    """Return each output's largest distance from f at the same input codes."""
    exact = f(np.clip(model.x.decode(codes), *f.domain))
    return (
        np.abs(model.y.decode(results) - exact).reshape(len(codes), -1).max(axis=0) / model.y.step
    )


COLUMNS = st.lists(st.integers(0, 3), min_size=1, max_size=3, unique=True)
FUNCTIONS = st.builds(
    random_function,
    st.integers(0, 10**6),
    st.lists(COLUMNS, min_size=1, max_size=4),
    outputs=st.integers(1, 3),
    uneven=st.sampled_from([0, 0.5, 1]),
    level=st.sampled_from([0.0, 30.0]),
)
