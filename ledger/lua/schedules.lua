-- How far each schedule has got. The firing itself is an ordinary `send`, made once by its key.

local function get(name)
  local packed = call('HGET', 'schedules', name)
  return packed and cmsgpack.unpack(packed) or nil
end

local function put(name, schedule)
  call('HSET', 'schedules', name, cmsgpack.pack(schedule))
  store.wrote = true
end

-- `timings` has a digest of each declared schedule's times. New times count from now on.
function ops.schedules(o)
  if o.version < version then return 'stale' end
  for _, name in ipairs(call('HKEYS', 'schedules')) do
    if not o.timings[name] then call('HDEL', 'schedules', name) end
  end
  local listed = {}
  for name, timing in pairs(o.timings) do
    local schedule = get(name) or {name = name}
    if schedule.timing ~= timing then
      schedule.timing, schedule.since, schedule.through = timing, now, nil
      put(name, schedule)
    end
    push(listed, schedule)
  end
  return {now = now, schedules = listed}
end

-- Closes the times up to `through`. `due` is the one that was sent, as `message` and `request`,
-- and `missed` the first that was passed over.
function ops.settle_schedule(o)
  local schedule = get(o.name)
  if not schedule or schedule.timing ~= o.timing or schedule.through ~= o.from then return end
  local sent = store.get('message:' .. o.message)
  local refused = store.get('refused:' .. o.user .. ' ' .. o.request)
  local last = {
    due = o.due, time = now, state = sent and 'fired' or refused and 'refused' or 'missed',
    trace_id = (sent or refused or {}).trace, message = not sent and refused and refused.message or nil,
  }
  schedule.through, schedule.last = o.through, last
  put(o.name, schedule)

  local place = {trace = last.trace_id, user = o.user, chain = {}, id = sent and sent.id}
  out.event('schedule.' .. last.state, place,
    {parent = place.id, detail = {schedule = o.name, due = o.due, message = last.message}})
  if last.state == 'refused' then
    notices.alert(place, 'The schedule ' .. o.name .. ' was refused at ' .. o.due .. '. ' .. last.message)
  end
  local missed = o.missed or last.state == 'missed' and o.due
  if missed then
    notices.alert({user = o.user}, 'The schedule ' .. o.name .. ' missed its times from ' .. missed
      .. (sent and ', and fired once for ' .. o.due .. '.' or ' on, and it is too late to catch up.'))
  end
end
