"""Runs exported code the way that a user's own tools would."""

import re

import fmpy
import numpy as np
from fmpy.fmi2 import FMU2Slave

from tests.export.support import run


class Instance:
    """A unit under FMPy."""

    def __init__(self, report):
        described = fmpy.read_model_description(report.path)
        references = {each.name: each.valueReference for each in described.modelVariables}
        self.reads, self.writes = (
            [references[name] for name in names] for names in (report.inputs, report.outputs)
        )
        folder = fmpy.extract(report.path, report.path.with_suffix(""))
        self.unit = FMU2Slave(
            guid=described.guid, unzipDirectory=str(folder), modelIdentifier=report.name
        )
        self.unit.instantiate()
        self.restart()

    def restart(self):
        self.time = 7.0  # any start
        self.unit.reset()
        self.unit.setupExperiment(startTime=self.time)
        self.unit.enterInitializationMode()
        self.unit.exitInitializationMode()

    def outputs(self):
        return self.unit.getReal(self.writes)

    def step(self, inputs, h):
        self.unit.setReal(self.reads, inputs)
        self.unit.doStep(self.time, h)
        self.time += h
        return self.outputs()


def loop_in_ghdl(report, plant, ticks, load, reference):
    """Close the loop of a buck converter's circuit inside GHDL, with a plant in VHDL's reals.

    The ports have 12 unsigned bits. Return the state at each tick.
    """
    (x, u), (A, B) = report.converters, (plant.A, plant.B)
    drift = plant.Fx[:, 0] * load + plant.Gx[:, 0]
    rows = [
        f"({A[k, 0]:.17e}) * i + ({A[k, 1]:.17e}) * v + ({B[k, 0]:.17e}) * u + ({drift[k]:.17e})"
        for k in (0, 1)
    ]
    bench = f"""
        library ieee; use ieee.std_logic_1164.all; use ieee.numeric_std.all;
        entity closed is end;
        architecture plain of closed is
          signal clk, reset, sample, done : std_logic := '0';
          signal y1, u1 : std_logic_vector(11 downto 0) := (others => '0');
        begin
          circuit : entity work.{report.name} generic map (PERIOD => {report.latency + 3})
            port map (clk => clk, ce => '1', reset => reset, y1 => y1, u1 => u1,
              xref1 => "{x.encode([reference, 0])[0]:012b}", sample => sample, done => done);
          process
            variable i, v, u, current : real := 0.0;
          begin
            wait for 1 ns;
            reset <= '1';
            for tick in 0 to {ticks} loop
              report "state " & real'image(i) & " " & real'image(v);
              y1 <= std_logic_vector(
                to_unsigned(integer((v - ({x.offset[1]:.17e})) / {x.step[1]:.17e}), 12));
              loop
                wait for 1 ns; clk <= '1'; wait for 1 ns; clk <= '0';
                exit when done = '1';
              end loop;
              u := real(to_integer(unsigned(u1))) * {u.step[0]:.17e} + ({u.offset[0]:.17e});
              current := {rows[0]};
              v := {rows[1]};
              i := current;
            end loop;
            wait;
          end process;
        end;"""
    folder = report.files[0].parent
    (folder / "closed.vhd").write_text(bench)
    run("ghdl", "-a", "--std=08", *report.files, "closed.vhd", folder=folder)
    said = run("ghdl", "--elab-run", "--std=08", "closed", folder=folder)
    return np.array(re.findall(r"state (\S+) (\S+)", said), float)
