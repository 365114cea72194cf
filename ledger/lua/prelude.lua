-- The files of this folder are joined into one Redis function, which runs a batch of operations.
-- Values that users supply stay JSON text here: Lua never parses them.

local call = redis.call
local batch, now, version  -- set by main.lua

local ops = {}     -- what Python may ask for, by name
local timers = {}  -- what happens at a due time, by kind
local store, out, json, traces, guard, requests, replay = {}, {}, {}, {}, {}, {}, {}
local gates, breakers, actions, notices, approvals, contests = {}, {}, {}, {}, {}, {}
local deliveries, messages, letters, files, losses, sets = {}, {}, {}, {}, {}, {}

local function push(list, item)
  list[#list + 1] = item
  return item
end

-- Variables outlive a batch, so whoever has one that changes must start it afresh here.
local resets = {}

local function each_batch(reset)
  push(resets, reset)
end

local function with(list, item)
  local longer = {unpack(list)}
  longer[#longer + 1] = item
  return longer
end

local function position(list, item)
  for index = #list, 1, -1 do
    if list[index] == item then return index end
  end
end

-- One command for a whole list, or a few: Lua passes only so many arguments.
local function call_with_all(items, command, key)
  for first = 1, #items, 1000 do
    local last = math.min(first + 999, #items)
    if key then
      call(command, key, unpack(items, first, last))
    else
      call(command, unpack(items, first, last))
    end
  end
end

local decoded = setmetatable({}, {__mode = 'v'})

-- Settings that many operations name come as JSON text, and are seldom decoded. Do not change them.
local function setting(text)
  local value = decoded[text] or cjson.decode(text)
  decoded[text] = value
  return value
end

local drawn
each_batch(function() drawn = 0 end)

-- Unguessable, because the seed is random and never leaves the gateway.
local function new_id()
  drawn = drawn + 1
  return string.sub(redis.sha1hex(batch.seed .. drawn), 1, 32)
end

function json.text(value)
  return value == nil and 'null' or cjson.encode(value)
end

-- Each field's value is JSON text already.
function json.object(fields)
  local parts = {}
  for name, value in pairs(fields) do push(parts, cjson.encode(name) .. ':' .. value) end
  return '{' .. table.concat(parts, ',') .. '}'
end

function json.array(items)
  return '[' .. table.concat(items, ',') .. ']'
end
