-- Records are MessagePack maps. A batch reads each at most once and writes it once, at its end.

local loaded, changed, lifetimes, paused
each_batch(function()
  loaded, changed, lifetimes, paused = {}, {}, {}, nil
  store.wrote, store.soonest = nil, nil
end)

function store.get(key)
  local record = loaded[key]
  if record == nil then
    local packed = call('GET', key)
    record = packed and cmsgpack.unpack(packed)
    loaded[key] = record
  end
  return record or nil
end

function store.put(key, record)
  loaded[key], changed[key] = record, true
  return record
end

function store.create(key, record)
  lifetimes[key] = false
  return store.put(key, record)
end

function store.drop(key)
  loaded[key], changed[key] = false, true
end

-- Without `seconds`, the key is kept for good.
function store.expire(key, seconds)
  seconds = seconds and math.ceil(seconds) or false
  if loaded[key] then
    lifetimes[key], changed[key] = seconds, true
  elseif seconds then
    call('EXPIRE', key, seconds)
  else
    call('PERSIST', key)
  end
end

function store.flush()
  local dropped, lasting = {}, {}
  for key in pairs(changed) do
    local record, lifetime = loaded[key], lifetimes[key]
    if not record then
      push(dropped, key)
    elseif lifetime then
      call('SET', key, cmsgpack.pack(record), 'EX', lifetime)
    elseif lifetime == false then
      push(lasting, key)
      push(lasting, cmsgpack.pack(record))
    else
      call('SET', key, cmsgpack.pack(record), 'KEEPTTL')
    end
  end
  call_with_all(dropped, 'DEL')
  call_with_all(lasting, 'MSET')
  return store.wrote or next(changed) ~= nil
end

function store.due(kind, id, time)
  call('ZADD', 'due', time, kind .. ':' .. id)
  store.soonest = math.min(store.soonest or time, time)
end

function store.undue(kind, id)
  call('ZREM', 'due', kind .. ':' .. id)
end

function store.is_paused(name)
  paused = paused or store.get('paused') or {}
  return paused[name] ~= nil
end

function store.set_paused(name, on)
  paused = store.get('paused') or {}
  paused[name] = on or nil
  store.put('paused', paused)
end
