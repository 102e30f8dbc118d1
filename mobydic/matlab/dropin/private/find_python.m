function python = find_python()
% The Python that MOBYDIC_PYTHON names, or else the first likely one that has mobydic.
persistent found
python = getenv('MOBYDIC_PYTHON');
if isempty(python)
    if isempty(found)
        found = search(candidates());
    end
    python = found;
end
end

function python = search(pythons)
for k = 1:numel(pythons)
    python = pythons{k};
    if run_program(python, '-P -c', 'import mobydic.matlab.dropin') == 0
        return
    end
end
error('mobydic:PythonNotFound', ...
      ['No Python with mobydic was found. Name one with setenv(''MOBYDIC_PYTHON'', ...). ', ...
       'These were tried: %s'], strjoin(pythons, ', '));
end

function pythons = candidates()
dropin = up(mfilename('fullpath'), 2);
packages = up(dropin, 3);
[~, kind] = fileparts(packages);
installed = any(strcmp(kind, {'site-packages', 'dist-packages'}));

% Packages lie in PREFIX/lib/python3.X/site-packages, or on Windows in PREFIX\Lib\site-packages.
names = {'python3', 'python', 'py'};
if installed && ispc()
    own = programs_in(up(packages, 2));
elseif installed
    [~, major, minor] = fileparts(up(packages, 1));
    own = {fullfile(up(packages, 3), 'bin', [major, minor])};
    names = [{[major, minor]}, names];
else
    own = [programs_in(fullfile(packages, '.venv')), programs_in(fullfile(packages, 'venv'))];
end
noted = noted_python(fullfile(dropin, '__pycache__', 'python.txt'));
files = [noted, own, programs_in(getenv('VIRTUAL_ENV')), programs_in(getenv('CONDA_PREFIX'))];
pythons = [files(cellfun(@isfile, files)), names];
end

function pythons = programs_in(prefix)
if isempty(prefix)
    pythons = {};
elseif ispc()
    pythons = {fullfile(prefix, 'Scripts', 'python.exe'), fullfile(prefix, 'python.exe')};
else
    pythons = {fullfile(prefix, 'bin', 'python')};
end
end

function pythons = noted_python(note)
% The interpreter that last ran `mobydic matlab-path`.
pythons = {};
file = fopen(note, 'r');
if file >= 0
    pythons = {native2unicode(fread(file, [1, Inf], '*uint8'), 'UTF-8')};
    fclose(file);
end
end

function folder = up(folder, levels)
for k = 1:levels
    folder = fileparts(folder);
end
end
