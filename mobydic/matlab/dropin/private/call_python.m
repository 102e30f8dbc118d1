function varargout = call_python(name, given)
% Make a call of mobydic.matlab, and raise its warnings and its error here.
python = find_python();
folder = tempname();
make_private(folder);
cleanup = onCleanup(@() remove(folder));

request = struct('name', name, 'pwd', plain(pwd()), 'given', {plain(given)});
save(fullfile(folder, 'request.mat'), '-struct', 'request', '-v6');
[status, printed] = run_program(python, '-P -m mobydic.matlab.dropin', folder);
answer = fullfile(folder, 'reply.mat');
if status ~= 0 || ~isfile(answer)
    error('mobydic:PythonFailed', 'The Python %s gave no answer (status %d).\n%s', ...
          python, status, printed);
end
fprintf('%s', printed);

reply = decoded(load(answer));
for k = 1:numel(reply.warnings)
    warning(reply.warnings{k}.identifier, '%s', reply.warnings{k}.message);
end
for k = 1:numel(reply.errors)
    error(reply.errors{k}.identifier, '%s', reply.errors{k}.message);
end
varargout = reply.results;
end

function make_private(folder)
% Windows gives each user a folder for temporary files. Elsewhere it is shared.
if ispc()
    [made, reason] = mkdir(folder);
else
    [status, reason] = run_program('mkdir', '-m 700', folder);
    made = status == 0;
end
if ~made
    error('mobydic:OSError', 'The temporary folder %s cannot be made: %s', folder, reason);
end
end

function remove(folder)
if exist('OCTAVE_VERSION', 'builtin')
    confirm_recursive_rmdir(false, 'local');
end
rmdir(folder, 's');
end

function value = plain(value)
% A value in the types that SciPy reads from a MAT file.
if isa(value, 'string') && isscalar(value)
    value = encoded(char(value));
elseif isa(value, 'string')
    value = plain(cellstr(value));
elseif ischar(value)
    value = encoded(value);
elseif isa(value, 'table')
    value = table2array(value);
elseif isstruct(value) && (isempty(value) || isempty(fieldnames(value)))
    value = [];
elseif iscell(value) || isstruct(value)
    value = map_entries(@plain, value);
elseif islogical(value)
    value = double(value);
elseif ~isnumeric(value)
    error('mobydic:InputError', ...
          'The arguments may hold numbers, text, cells and structs, but not a %s', class(value));
end
end

function value = encoded(text)
% MATLAB's -v6 files keep only ASCII text, so each row goes as UTF-8 bytes, in a struct of its own.
lines = {};
if ~isempty(text)
    lines = cellfun(@(line) unicode2native(line, 'UTF-8'), num2cell(text, 2), ...
                    'UniformOutput', false);
end
value = struct('mobydic_utf8', {lines});
end

function value = decoded(value)
% Every number in a reply is a double, and its bytes are text.
if isa(value, 'uint8')
    value = native2unicode(value(:)', 'UTF-8');
elseif iscell(value) || isstruct(value)
    value = map_entries(@decoded, value);
end
end

function value = map_entries(change, value)
if iscell(value)
    value = cellfun(change, value, 'UniformOutput', false);
else
    for k = 1:numel(value)
        value(k) = structfun(change, value(k), 'UniformOutput', false);
    end
end
end
