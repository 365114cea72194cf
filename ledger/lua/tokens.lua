-- Bearer tokens, sessions and login links, which are kept as hashes; and keys for MCP calls.

local function record(what, token)
  out.event(token.kind .. '.' .. what, {}, {detail = {id = token.id, name = token.name}})
end

function ops.issue_token(token)
  call('ZREMRANGEBYSCORE', 'tokens', '-inf', now)
  call('ZADD', 'tokens', token.expires, token.id)
  call('SET', 'token:' .. token.id, cmsgpack.pack(token), 'PXAT', math.ceil(token.expires * 1000))
  record('issued', token)
end

-- Returns how many were still there, so that only one use of a login link counts.
function ops.end_tokens(o)
  local ended = 0
  for _, id in ipairs(o.ids) do
    local packed = call('GETDEL', 'token:' .. id)
    call('ZREM', 'tokens', id)
    if packed then
      record(o.how, cmsgpack.unpack(packed))
      ended = ended + 1
    end
  end
  return ended
end

function ops.call_key(o)
  local key = call('GET', 'unanswered:' .. o.call) or o.key
  call('SET', 'unanswered:' .. o.call, key, 'EX', math.ceil(o.seconds))
  return key
end

function ops.call_answered(o)
  if call('GET', 'unanswered:' .. o.call) == o.key then call('DEL', 'unanswered:' .. o.call) end
end
