-- Tells a handler that runs again and repeats itself from one that comes back with other ideas.
-- `calls:DELIVERY` counts each target's recorded calls, and how many of them each run has made.

local function group(r)
  return r.group .. ' ' .. (r.step or '')
end

function replay.match(delivery, r)
  local key, run = 'calls:' .. delivery.id, r.run or ''
  if call('HSETNX', key, 'seen ' .. run .. ' ' .. r.id, 1) == 1 then
    call('HINCRBY', key, 'matched ' .. run .. ' ' .. group(r), 1)
    if call('HSETNX', key, 'known ' .. r.id, 1) == 1 then
      call('HINCRBY', key, 'recorded ' .. group(r), 1)
    end
  end
end

function replay.has_unmatched(delivery, r)
  local counts = call('HMGET', 'calls:' .. delivery.id, 'known ' .. r.id,
    'recorded ' .. group(r), 'matched ' .. (r.run or '') .. ' ' .. group(r))
  return not counts[1] and tonumber(counts[2] or 0) > tonumber(counts[3] or 0)
end
