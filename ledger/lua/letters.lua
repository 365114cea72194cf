-- Dead letters: deliveries and notifications that wait for an operator. Each keeps its trace.

function letters.add(subject, reason, letter)
  letter.id, letter.trace_id, letter.reason, letter.time = subject.id, subject.trace, reason, now
  call('HSET', 'letters', letter.id, cmsgpack.pack(letter))
  traces.hold(traces.get(subject.trace))
  out.event('dead_letter', subject, {
    parent = subject.id, topic = letter.topic, channel = letter.channel,
    detail = {id = letter.id, message = reason},
  })
  if not subject.quiet then
    notices.alert(subject, string.format('A message for %s is a dead letter (%s). Replay it with '
      .. '`reach replay %s`.', letter.agent or letter.channel, reason, letter.id))
  end
end

-- Replays or discards. Returns why it cannot.
function ops.settle_letter(o)
  local packed = call('HGET', 'letters', o.id)
  if not packed then return {code = 'not_found', message = 'There is no such dead letter.'} end
  local letter = cmsgpack.unpack(packed)
  local trace = traces.get(letter.trace_id)
  local subject = letter.kind == 'delivery' and deliveries.get(o.id) or actions.get(o.id)
  if o.replay and trace.stopped then
    return {code = trace.stopped, message = traces.why_stopped[trace.stopped] .. ' Discard this letter.'}
  elseif o.replay and letter.agent and not deliveries.is_declared(letter.agent) then
    return {code = 'not_found', message = 'Its agent is no longer in reach.yaml.'}
  end
  call('HDEL', 'letters', o.id)
  out.event(o.replay and 'dead_letter.replayed' or 'dead_letter.discarded', subject,
    {parent = o.id, detail = {id = o.id, by = o.by}})
  if letter.kind == 'delivery' then
    deliveries[o.replay and 'reopen' or 'forget'](subject)
  elseif o.replay then
    subject.letter = nil
    actions.reopen(subject, o.by)
  end
  traces.let_go(trace)
end
