function [status, printed] = run_program(program, options, argument)
% Run a program with fixed options and one argument, and return all that it printed.
% The program and the argument reach the shell as variables, so nothing in them can be read as code.
names = {'MOBYDIC_RUN_PROGRAM', 'MOBYDIC_RUN_ARGUMENT'};
values = {program, argument};
if ispc()
    command = ['"%MOBYDIC_RUN_PROGRAM%" ', options, ' "%MOBYDIC_RUN_ARGUMENT%"'];
else
    command = ['"$MOBYDIC_RUN_PROGRAM" ', options, ' "$MOBYDIC_RUN_ARGUMENT"'];
    if ~isempty(getenv('LD_LIBRARY_PATH'))
        names{end + 1} = 'LD_LIBRARY_PATH';
        values{end + 1} = without_matlab(getenv('LD_LIBRARY_PATH'));
    end
end
% MATLAB returns the error stream anyway, and runs the user's own shell, where tcsh has no 2>&1.
if exist('OCTAVE_VERSION', 'builtin')
    command = [command, ' 2>&1'];
end
before = cellfun(@getenv, names, 'UniformOutput', false);
cleanup = onCleanup(@() set_all(names, before));
set_all(names, values);
[status, printed] = system(command);
end

function set_all(names, values)
for k = 1:numel(names)
    setenv(names{k}, values{k});
end
end

function libraries = without_matlab(libraries)
% MATLAB puts its own C++ runtime first, and NumPy's and numba's libraries may need a newer one.
folders = strsplit(libraries, pathsep());
own = fullfile(matlabroot(), 'sys', 'os');
libraries = strjoin(folders(~strncmp(folders, own, numel(own))), pathsep());
end
