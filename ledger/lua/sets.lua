-- Sets that many operations of a batch change. Their changes are written together, when needed.

local pending, sizes  -- by key; `pending` says of each member whether it is in
each_batch(function() pending, sizes = {}, {} end)

local function change(key, member, is_in)
  local changes = pending[key] or {}
  pending[key], changes[member] = changes, is_in
  sizes[key] = sizes[key] and sizes[key] + (is_in and 1 or -1)
end

local function write(key)
  local added, removed = {}, {}
  for member, is_in in pairs(pending[key] or {}) do push(is_in and added or removed, member) end
  pending[key] = nil
  call_with_all(removed, 'SREM', key)
  call_with_all(added, 'SADD', key)
end

-- For `size` to hold, add only what is not in the set, and remove only what is.
function sets.add(key, member)
  change(key, member, true)
end

function sets.remove(key, member)
  change(key, member, false)
end

function sets.members(key)
  write(key)
  return call('SMEMBERS', key)
end

function sets.size(key)
  if not sizes[key] then
    write(key)
    sizes[key] = call('SCARD', key)
  end
  return sizes[key]
end

function sets.flush()
  for key in pairs(pending) do write(key) end
end
