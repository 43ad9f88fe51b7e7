-- The text that Redis keeps for gates, lanes, widths and marks. No other script knows its signs.
-- ../codec.go is this file's twin, and lists them. Names stay URL-escaped here.

-- Type gates are side gates of this one. A slot gate is a type gate to the scripts.
local MAIN_TYPE_GATE = '%21type='

-- decodeGate gives {main = the gate that it is a side gate of, if it is one; urgent; isTypeGate}.
local function decodeGate(name)
  local main, side = string.match(name, '^([^#]*)#(.*)')
  if not main then
    return {}
  end
  return {main = main, urgent = string.sub(side, -1) == '!', isTypeGate = string.find(side, '^[ts]') ~= nil}
end

-- urgentGateOf gives where urgent lanes wait in place of a main gate.
local function urgentGateOf(name)
  return name .. '#!'
end

-- eachGate iterates over a list of gates that came as one argument.
local function eachGate(list)
  return string.gmatch(list or '', '%S+')
end

-- decodeLane gives {urgent, gates}. Each gate is {name, limit, key, waitsAt}, where limit is '' if its
-- tasks are not counted, and waitsAt is where the lane stands while that gate holds it.
local decodedLanes = {}
local function decodeLane(name)
  if decodedLanes[name] then
    return decodedLanes[name]
  end
  local afterUrgentSign = string.match(name, '^=urgent&(.*)')
  local gates, urgent = {}, afterUrgentSign ~= nil
  for gate, limit, key in string.gmatch(afterUrgentSign or name, '(([^&=]*)=([^&]*))') do
    local setsApart = limit == '' and #gates > 0
    local waitsAlone = setsApart and string.find(key, '^%%21') and not string.find(key, '^%%21type%+.')
    if waitsAlone or not setsApart then
      gates[#gates + 1] = {name = gate, limit = limit, key = key, waitsAt = urgent and not waitsAlone and urgentGateOf(gate) or gate}
    end
  end
  decodedLanes[name] = {urgent = urgent, gates = gates}
  return decodedLanes[name]
end

-- A width is {tasks = how many of a gate's tasks to try at once}, or {open = true} for a gate with plenty
-- of room. With kept = true the gate ignores wakes, while it keeps its room for a lane that has moved on.
local DEFAULT_WIDTH = 2

local function decodeWidth(text)
  if text == '0' then
    return {open = true}
  elseif text == 'kept' then
    return {kept = true, tasks = DEFAULT_WIDTH}
  end
  return {tasks = tonumber(text or DEFAULT_WIDTH)}
end

-- encodeWidth gives nil for the default, which is not stored.
local function encodeWidth(width)
  if width.open then
    return '0'
  elseif width.kept then
    return 'kept'
  elseif tonumber(width.tasks) ~= DEFAULT_WIDTH then
    return width.tasks
  end
end

-- parkedMark gives the mark of a parked task. since is when its trouble began, if it has any.
local function parkedMark(place, lane, since)
  return place .. ' ' .. lane .. ' ' .. (since or '0')
end

-- attemptMark gives the mark of a task that an attempt has started or ended.
local function attemptMark(attempt)
  return '@' .. attempt
end

-- laneOf gives the lane in a mark, if the mark is that of a parked task.
local function laneOf(mark)
  return mark and string.match(mark, '^%d+ (%S+)')
end

-- placeOf gives the place in the mark of a parked task.
local function placeOf(mark)
  return string.match(mark, '^%d+')
end

-- heldLaneOf gives the lane where a sequence's tasks wait for those before them.
local function heldLaneOf(sequence)
  return '%21sequence=' .. string.match(sequence, '^[^:]*')
end

-- A member is what a task in a sequence keeps: {sequence, arrival, lane = its own, twin, retention in seconds, asks}.
local function encodeMember(m)
  return table.concat({m.sequence, m.arrival, m.lane, m.twin or '-', m.retention, m.asks or ''}, ' ')
end

local function decodeMember(text)
  local sequence, arrival, lane, twin, retention, asks = string.match(text or '', '^(%S+) (%S+) (%S+) (%S+) (%S+) (.*)')
  return sequence and {sequence = sequence, arrival = arrival, lane = lane, twin = twin ~= '-' and twin, retention = retention, asks = asks}
end

-- withoutExpire gives a task's expiry once its policy can no longer end it. See Expiry in ../terms.go.
local function withoutExpire(expiry)
  return '9000000000000000' .. string.match(expiry, ' .*')
end

