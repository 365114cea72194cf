-- A trace's files. `file:ID` is a hash: `record`, and one field for each chunk.
-- A file put outside any delivery is staged, and joins the trace of the first request to name it.

local STAGED_LIFETIME = 3600
local MAX_BYTES = 512 * 1024 * 1024  -- of one trace, or staged by one principal within the hour
local OVERHEAD = 1000  -- so that empty files are not free

local function get(id)
  local packed = call('HGET', 'file:' .. id, 'record')
  return packed and cmsgpack.unpack(packed) or nil
end

local function save(file)
  call('HSET', 'file:' .. file.id, 'record', cmsgpack.pack(file))
end

local function attach(file, trace)
  file.trace, trace.file_bytes = trace.id, (trace.file_bytes or 0) + file.size
  traces.add(trace, 'file:' .. file.id)
  store.expire('file:' .. file.id, trace.ended and STAGED_LIFETIME or nil)
end

function files.adopt(trace, r)
  for _, id in ipairs(r.files or {}) do
    local file = get(id)
    if file and file.by == r.by and not file.trace then
      attach(file, trace)
      save(file)
      local staged = store.get('staged:' .. r.by)
      if staged then
        staged.bytes = math.max(staged.bytes - file.size - OVERHEAD, 0)
        store.put('staged:' .. r.by, staged)
      end
    end
  end
end

-- Returns a failure's code and message, or nothing.
local function put(o, place)
  local trace = traces.get(place.trace)
  local file = get(o.id)
  if not file then
    local staged = not trace and (store.get('staged:' .. o.by) or {bytes = 0})
    if (staged and staged.bytes or trace.file_bytes or 0) + o.size > MAX_BYTES then
      return 'too_large', "A trace's files are at most 512 MiB together."
    end
    local cut = o.delivery and guard.spend_call(trace, place)
    if cut then return 'suppressed', cut end
    file = {id = o.id, by = o.by, name = o.name, size = o.size, chunks = o.chunks, stored = 0, time = now}
    save(file)
    if trace then
      attach(file, trace)
    else
      staged.bytes = staged.bytes + o.size + OVERHEAD
      store.put('staged:' .. o.by, staged)
      store.expire('staged:' .. o.by, STAGED_LIFETIME)
      store.expire('file:' .. file.id, STAGED_LIFETIME)
    end
  elseif file.size ~= o.size then
    return 'conflict', 'This key was used for another file.'
  end
  if call('HSETNX', 'file:' .. file.id, o.index, batch.blob) == 1 then
    file.stored = file.stored + 1
    save(file)
    if file.stored == file.chunks and trace then
      out.event('file.put', place,
        {parent = place.id, detail = {file = file.id, name = file.name, size = file.size}})
    end
  end
end

function ops.put_file(r)
  local place = requests.place(r)
  if not place then return end
  local code, message = put(r, place)
  if code then return requests.refuse(r, place, code, message) end
  out.result(r, {value = json.text(r.id)})
end

function ops.put_tool_file(o)
  local code, message = put(o, o.place)
  return code and {code = code, message = message}
end

function ops.list_files(o)
  local trace, found = traces.get(o.trace), {}
  for _, key in ipairs(trace and traces.members(trace) or {}) do
    local id = string.match(key, '^file:(.+)')
    local file = id and get(id)
    if file and file.stored == file.chunks then push(found, file) end
  end
  table.sort(found, function(a, b) return a.time < b.time end)
  return found
end
