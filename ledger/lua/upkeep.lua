-- Due times, leases and the configuration.

local TIMERS_AT_ONCE = 300

-- Takes over what a gateway held when its lease ran out: its actions, and the messages it owed.
local function take_over(gateway)
  for _, id in ipairs(call('SMEMBERS', 'held:' .. gateway)) do actions.wake(actions.get(id)) end
  local owed = call('HGETALL', 'owed:' .. gateway)
  for index = 1, #owed, 2 do
    call('HSET', 'owed:' .. batch.gateway, owed[index], owed[index + 1])
    push(out.adopted, owed[index])
  end
  call('DEL', 'owed:' .. gateway)
  call('ZREM', 'gateways', gateway)
  call('HDEL', 'gateway-versions', gateway)
end

function ops.tick(o)
  call('HSET', 'gateway-versions', batch.gateway, o.version)
  for _, entry in ipairs(call('ZRANGEBYSCORE', 'due', '-inf', now, 'LIMIT', 0, TIMERS_AT_ONCE)) do
    -- An earlier timer of this tick may have moved or removed this one.
    local time = call('ZSCORE', 'due', entry)
    if time and tonumber(time) <= now then
      call('ZREM', 'due', entry)
      local kind, id = string.match(entry, '^(%a+):(.+)$')
      timers[kind](id)
    end
  end
  local soonest = tonumber(call('ZRANGE', 'due', 0, 0, 'WITHSCORES')[2])
  store.soonest = soonest and math.min(soonest, store.soonest or soonest)
  if o.may_take_over then
    for _, gateway in ipairs(call('ZRANGEBYSCORE', 'gateways', '-inf', now)) do
      take_over(gateway)
    end
    actions.forget_old()
  end
end

function ops.retire()
  call('ZADD', 'gateways', 0, batch.gateway)
end

function ops.store_config(o)
  if call('GET', 'config') == o.text then return version end
  version = call('INCR', 'config:version')
  call('SET', 'config', o.text)
  local before = call('SMEMBERS', 'agents')
  call('DEL', 'agents')
  for _, agent in ipairs(o.agents) do call('SADD', 'agents', agent) end
  for _, agent in ipairs(before) do
    if not deliveries.is_declared(agent) then deliveries.abandon_inbox(agent) end
  end
  out.event('config.applied', {}, {})
  return version
end

function ops.hold(o)
  local holder = call('GET', 'lease:' .. o.name)
  if holder and holder ~= o.holder then return false end
  call('SET', 'lease:' .. o.name, o.holder, 'PX', math.ceil(o.seconds * 1000))
  return true
end

function ops.present(o)
  call('HSET', 'present:' .. o.roll_call, o.process, o.facts)
  call('EXPIRE', 'present:' .. o.roll_call, 10)
end
