-- Rounds. One record per resource goes through: open, judging (only for a judge or a person),
-- deciding (with the arbiter), running (the winner's action) and holding.

local MAX_BALLOT_BYTES = 1000000
local MAX_ENTRIES, MAX_REASON_BYTES = 100, 32000  -- of one verdict's events

local function save(round)
  return store.put('round:' .. round.key, round)
end

local function by_id(id)
  local key = call('HGET', 'rounds', id)
  return key and store.get('round:' .. key) or nil
end

local function lose(action, outcome, prefix)
  action.winner = outcome.winner
  action.reason = (prefix or action.handicap or '') .. outcome.reason
  actions.finish(action, {state = 'lost', code = 'lost', message = action.reason})
end

local function waiting_in(round)
  local waiting = {}
  for _, id in ipairs(round.proposals) do
    local action = actions.get(id)
    if action and action.stage == 'contest' and not actions.has_ended(action) then
      push(waiting, action)
    end
  end
  return waiting
end

local function as_json(round, ruling)
  local ballots = {}
  for _, action in ipairs(waiting_in(round)) do
    if not action.handicap then push(ballots, action.ballot) end
  end
  return json.object({
    id = json.text(round.id .. '.' .. round.turn), contest = json.text(round.contest),
    resource = round.resource, rules = round.rules, proposals = json.array(ballots), ruling = ruling,
  })
end

-- `turn` voids the verdict on any earlier form of the round.
local function to_arbiter(round, ruling)
  round.phase, round.turn, round.closed = 'deciding', round.turn + 1, round.closed or now
  store.undue('round', round.key)
  push(out.rounds, {id = round.id .. '.' .. round.turn, data = as_json(save(round), ruling)})
end

local function close(round)
  local first = waiting_in(round)[1]
  if not round.decide_within or not first then return to_arbiter(round) end
  round.phase, round.closed = 'judging', now
  store.due('round', save(round).key, now + round.decide_within)
  if round.judge then
    messages.ask_judge(round, as_json(round))
  elseif round.channel then
    notices.send(first, round.channel, {
      title = 'A contest needs a decision', priority = 'approval',
      text = string.format('Proposals for %s conflict in %s. See `reach contests`, then run '
        .. '`reach decide %s AGENT`.', round.resource, round.contest, round.id),
    }, {})
  end
end

local function hold(round)
  round.phase, round.running = 'holding', nil
  for _, action in ipairs(waiting_in(round)) do lose(action, round) end
  store.due('round', save(round).key, now + round.hold)
end

local function is_twin(action, winner)
  return action.effect_digest ~= nil and action.effect_digest == winner.effect_digest
    and (action.trace == winner.trace or action.idempotent)
end

-- Lets the best of those who still wait go ahead.
local function run_next(round)
  local winner
  while not winner and round.ranking[1] do
    winner = actions.get(table.remove(round.ranking, 1))
    if winner and (winner.stage ~= 'contest' or actions.has_ended(winner)) then winner = nil end
  end
  if not winner then return hold(round) end
  if round.running then
    round.reason = string.format("%s goes ahead, as %s's winning action had no effect.",
      winner.by, round.winner)
  end
  round.phase, round.running, round.winner = 'running', winner.id, winner.by
  save(round)
  winner.stage, winner.winner, winner.reason = 'approval', winner.by, round.reason
  actions.wake(winner)
  for _, action in ipairs(waiting_in(round)) do
    if not is_twin(action, winner) and not position(round.ranking, action.id) then
      lose(action, round)
    end
  end
end

function contests.on_finish(action)
  local round = store.get('round:' .. action.round)
  if not round or round.running ~= action.id then return end
  if action.state ~= 'succeeded' then
    if not action.doubt and round.ranking[1] then return run_next(round) end
    round.reason = round.reason .. ' Its action then ended as ' .. action.state .. '.'
    return hold(round)
  end
  for _, other in ipairs(waiting_in(round)) do
    if is_twin(other, action) then
      other.winner, other.reason, other.twin_of = round.winner, round.reason, action.id
      actions.finish(other, {state = 'succeeded', result = action.result}, {same_as = action.id})
    end
  end
  hold(round)
end

local function missed_key(trace, round_key)
  return 'decided:' .. trace .. ' ' .. round_key
end

function ops.enter(o)
  local action = actions.held(o)
  if not action then return end
  local round = store.get('round:' .. o.round.key)
  if round and (round.phase == 'running' or round.phase == 'holding') then
    return lose(action, round, 'It came after the round was decided. ')
  end
  -- An agent that was asked before its trace's round closed has missed it, however late it speaks.
  local missed = action.delivered and store.get(missed_key(action.trace, o.round.key))
  if missed and action.delivered < missed.closed and not missed.voices[action.by] then
    return lose(action, missed, 'It missed the round that its trace took part in. ')
  end
  if not round then
    round = o.round
    round.id, round.phase, round.opened = 'round_' .. string.sub(new_id(), 1, 24), 'open', now
    round.turn, round.bytes, round.proposals, round.voices = 0, 0, {}, {}
    call('HSET', 'rounds', round.id, round.key)
    store.due('round', round.key, now + round.window)
  end
  actions.release(action)
  action.stage, action.round, action.ballot = 'contest', round.key, o.ballot
  action.pitch = o.pitch
  action.effect_digest, action.idempotent = o.effect_digest, o.idempotent
  if round.phase ~= 'open' then
    action.handicap = 'It came after the round had closed. '
  elseif round.voices[action.by] then
    action.handicap = action.by .. ' had already spoken in this round. '
  elseif round.bytes + #o.ballot > MAX_BALLOT_BYTES then
    action.handicap = "The round's proposals would have passed 1 MB. "
  else
    round.voices[action.by], round.bytes = true, round.bytes + #o.ballot
  end
  push(save(round).proposals, action.id)
  actions.rest(action, nil, {contest = round.contest, round = round.id})
  local complete = round.phase == 'open' and (round.first_wins or round.expect ~= nil)
  for _, agent in ipairs(round.expect or {}) do complete = complete and round.voices[agent] end
  if complete then close(round) end
end

function timers.round(key)
  local round = store.get('round:' .. key)
  if round.phase == 'open' then
    close(round)
  elseif round.phase == 'judging' then
    to_arbiter(round)
  else
    call('HDEL', 'rounds', round.id)
    store.drop('round:' .. key)
  end
end

function contests.rule(id, by, answer, overrides)
  local round = by_id(id)
  local undecided = round and (round.phase == 'open' or round.phase == 'deciding')
  if not round or not (round.phase == 'judging' or (overrides and undecided)) then return false end
  to_arbiter(round, answer and json.object({by = json.text(by), answer = answer}))
  return true
end

function ops.rule(o)
  return contests.rule(o.round, o.by, o.answer, o.overrides)
end

-- A trace's event names every proposer, but tells only what was said within that trace: its user
-- may read it, and redaction knows only that trace's values. A reason is left out rather than cut,
-- since part of a sensitive value would not be recognised.
local function entries_for(trace, waiting, budget)
  local entries = {}
  for index = 1, math.min(#waiting, MAX_ENTRIES) do
    local action = waiting[index]
    local entry, pitch = push(entries, {agent = action.by, action_id = action.id}), action.pitch
    if pitch and action.trace == trace then
      entry.score, entry.stance = pitch.score, pitch.stance
      if #pitch.reason <= budget then entry.reason, budget = pitch.reason, budget - #pitch.reason end
    end
  end
  return entries, budget
end

-- Only the first verdict on the round's latest form counts.
function ops.verdict(o)
  local id, turn = string.match(o.round, '^(.+)%.(%d+)$')
  local round = id and by_id(id)
  if not round or round.phase ~= 'deciding' or round.turn ~= tonumber(turn) then return false end
  local waiting, places, budget, entries = waiting_in(round), {}, MAX_REASON_BYTES
  round.reason, round.ranking = o.reason, {}
  for _, action in ipairs(waiting) do places[action.trace] = places[action.trace] or action end
  for rank, action_id in ipairs(o.ranking) do
    if position(round.proposals, action_id) and (rank == 1 or round.runner_up_goes) then
      push(round.ranking, action_id)
    end
  end
  local best = round.ranking[1] and actions.get(round.ranking[1])
  for trace, action in pairs(places) do
    local before = budget
    entries, budget = entries_for(trace, waiting, budget)
    out.event('contest.decided', action, {
      span = round.id, parent = action.parent, began = round.opened, tool = action.target,
      body = round.resource,
      detail = {contest = round.contest, round = round.id, winner = best and best.by,
        reason = o.reason, proposals = entries},
    }, 150 * #entries + before - budget)
    local key = missed_key(trace, round.key)
    store.create(key, {
      closed = round.closed, voices = round.voices, winner = best and best.by, reason = o.reason,
    })
    traces.add(traces.get(trace), key)
  end
  run_next(round)
  return true
end
