-- Due times, leases and the configuration.

local TIMERS_AT_ONCE = 300
local OUTAGE, GRACE = 2, 0.75  -- seconds

-- Takes over what a gateway held when its lease ran out: its actions, and the messages it owed.
local function take_over(gateway)
  for _, id in ipairs(sets.members('held:' .. gateway)) do actions.wake(actions.get(id)) end
  local owed = call('HGETALL', 'owed:' .. gateway)
  for index = 1, #owed, 2 do
    call('HSET', 'owed:' .. batch.gateway, owed[index], owed[index + 1])
    push(out.adopted, owed[index])
  end
  if owed[1] then  -- it may be alive, and still ask for its last reply
    call('RENAME', 'owed:' .. gateway, 'taken:' .. gateway)
    call('EXPIRE', 'taken:' .. gateway, math.ceil(batch.settings.keep))
  end
  call('ZREM', 'gateways', gateway)
  call('HDEL', 'gateway-versions', gateway)
end

-- After an outage of Redis every lease has run out, so the gateways get a moment to renew theirs.
local function is_steady()
  local ticks = call('HMGET', 'ticks', 'last', 'steady_from')
  local steady_from = now - (ticks[1] or 0) > OUTAGE and now + GRACE or tonumber(ticks[2])
  call('HSET', 'ticks', 'last', now, 'steady_from', steady_from)
  return now >= steady_from
end

function ops.tick(o)
  call('HSET', 'gateway-versions', batch.gateway, o.version)
  if o.idle then return end
  if o.version > version then return 'behind' end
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
  if is_steady() then
    for _, gateway in ipairs(call('ZRANGEBYSCORE', 'gateways', '-inf', now)) do
      if gateway ~= batch.gateway then take_over(gateway) end
    end
    actions.forget_old()
  end
  return losses.is_halted() and 'halted'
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

-- A command that changes something is carried out once, however often it arrives.
-- Returns false the first time, and later its answer, which is a JSON array. Until there is one:
-- 'running' while another gateway is at it, and nothing but an empty text if it was cut short.
function ops.claim_command(o)
  store.wrote = true
  local key, keep = 'command:' .. o.id, math.ceil(batch.settings.keep)
  local earlier = call('SET', key, batch.gateway, 'NX', 'GET', 'EX', keep)
  if not earlier or string.sub(earlier, 1, 1) == '[' then return earlier end
  return earlier ~= batch.gateway and call('ZSCORE', 'gateways', earlier) and 'running' or ''
end

function ops.record_command(o)
  call('SET', 'command:' .. o.id, o.answer, 'XX', 'KEEPTTL')
end

function ops.present(o)
  call('HSET', 'present:' .. o.roll_call, o.process, o.facts)
  call('EXPIRE', 'present:' .. o.roll_call, 10)
end
