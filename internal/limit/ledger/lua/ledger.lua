-- Loads a ledger for the step that follows, and gives that step save() to write it back.
-- A ledger holds the counts of one key of one limit. Times are µs on the shared clock.
--
-- KEYS[1]  the ledger, a hash with these fields:
--   m      "<createdAt> <updatedAt> <lastStamp> <keepUntil> <spent> <anyRefused> <lastGrant>"
--            lastStamp   the latest stamp of any grant
--            keepUntil   the hash does not expire before this
--            spent       all tokens ever granted, less those that came back unspent
--            anyRefused  1 if a caller waits to hear of room that opens early
--            lastGrant   "<call ID>:<tokens>", to answer that call if it is sent again
--   s<period>, f<period>@<zone>, b<period>
--          a sliding, fixed or token-bucket window:
--          "<count> <when a caller last declared it> <total> <level> <log>"; see window.lua
--          With "~" after its name it is an ordinary window: what a reserve leaves to calls that are not urgent
--   tier   the tier that the key's last call named
--   pause  the API's pushback: "<endsAt> <backoffs in a row> <spent when it was refused>"
--   ramp   a cap for the gentle restart after a pause, or a short hold after a lost count
--   hint   a cap from the room that the API reported
--          both: "<from> <endsAt> <tokens left> <tokens that open each µs> <spent when reported>"
--   want, turns, urgent, slotLine   who waits for room; see turns.lua, urgent.lua and slot_line.lua
--   spread  the windows over which a backlog is spread; see spread.lua
--   adapt, ahead, breaker, denials, routes   records; see adapt.lua, ahead.lua, breaker.lua, denial.lua and route.lua
--   words  the API's latest refusal or failure: "<time> <status> <message>"
-- KEYS[2]  the concurrency slots, a zset: holder -> the end of its lease (only where needed)
-- KEYS[3]  a marker that makes a refund or charge count once if it is sent twice (only where needed)
--
-- ARGV[1]  now: the earliest that the time can be
-- ARGV[2]  stamp: the last moment at which this call's tokens can be spent
-- ARGV[3]  how many windows the caller declares. Each has five arguments:
--            name     its field in the hash
--            count    tokens in a period
--            size     the most that it holds: the count, or a token bucket's burst
--            ends     when tokens with this stamp stop counting, or start to drain. It is
--                     negated for an ordinary window and an urgent call, which is exempt from it
--            stepArg  a value whose meaning the step gives
-- The step's own arguments follow, each as a name and a value. A step that has more to say
-- than one number replies in the same form. Both sides leave out what is 0, empty or false.
local stored, fields = {}, redis.call('HGETALL', KEYS[1])
for i = 1, #fields, 2 do
  stored[fields[i]] = fields[i + 1]
end

local now, stamp = tonumber(ARGV[1]), tonumber(ARGV[2])
local createdAt, updatedAt, lastStamp, keepUntil, spent, anyRefused, lastGrant = now, 0, 0, 0, 0, '0', '-'
if stored.m then
  createdAt, updatedAt, lastStamp, keepUntil, spent, anyRefused, lastGrant = match(stored.m, '^(%d+) (%d+) (%d+) (%d+) (%S+) (%d) (%S+)')
  createdAt, updatedAt, lastStamp = tonumber(createdAt), tonumber(updatedAt), tonumber(lastStamp)
  keepUntil, spent = tonumber(keepUntil), tonumber(spent)
end
-- The ledger's time never moves back, so a caller with an old time refills nothing.
now = max(now, updatedAt)

local function loadWindow(name)
  local w = {name = name, period = tonumber(match(name, '%d+')), drains = sub(name, 1, 1) == 'b',
    count = 1, declaredAt = now, total = 0, level = 0, log = ''}
  local text = stored[name]
  if text then
    local count, declaredAt, total, level, logStart = match(text, '^(%d+) (%d+) (%S+) (%S+) ()')
    w.count, w.declaredAt, w.total, w.level = tonumber(count), tonumber(declaredAt), tonumber(total), tonumber(level)
    w.log, stored[name] = sub(text, logStart), nil
    advance(w, updatedAt, now)
  else
    w.new = true
  end
  return w
end

-- guessEnd gives when tokens with a stamp end in a window that the caller does not declare.
-- The caller does not know such a fixed window's calendar, but the log shows where it ends.
local function guessEnd(w, at)
  local step = math.ceil(w.period / 200)
  return w.drains and at or sub(w.name, 1, 1) == 'f' and epochAt(w.log, seek(w, at + 1)) or math.ceil((at + w.period) / step) * step
end

-- The first `declared` windows are the caller's, and only they can refuse it. Any others
-- come from another version of the limit. They are charged too, so that versions share one count.
local windows, declared = {}, tonumber(ARGV[3])
for i = 1, declared do
  local name, count, size, ends, stepArg = unpack(ARGV, 5 * i - 1, 5 * i + 3)
  local w = loadWindow(name)
  w.count, w.size, w.ends, w.stepArg = tonumber(count), tonumber(size), tonumber(ends), stepArg
  w.declaredAt, windows[i] = now, w
  if w.ends < 0 then
    w.exempt, w.ends = true, -w.ends
  end
end
for i = 1, #fields, 2 do
  local name = fields[i]
  if stored[name] and match(name, '^[sfb]%d') then
    local w = loadWindow(name)
    w.ends = guessEnd(w, stamp)
    windows[#windows + 1] = w
  end
end

-- A window that is new to this ledger starts with what the others know was spent.
for i = 1, declared do
  local w = windows[i]
  if w.new and lastStamp + w.period > now then
    local known = 0
    for _, other in ipairs(windows) do
      known = max(known, other.new and 0 or used(other))
    end
    charge(w, min(known, w.size), w.drains and now + 1 or min(w.ends, lastStamp + w.period))
  end
end

local args = {}
for i = 4 + 5 * declared, #ARGV, 2 do
  args[ARGV[i]] = ARGV[i + 1]
end

local function numberArg(name)
  return tonumber(args[name] or 0)
end

-- named makes a reply of a table's fields. A field that is a list is repeated for each of its values.
local function named(reply)
  local list, n = {}, 0
  for name, value in pairs(reply) do
    if type(value) == 'table' then
      for i = 1, #value do
        list[n + 1], list[n + 2], n = name, value[i], n + 2
      end
    elseif value and value ~= 0 and value ~= '' then
      list[n + 1], list[n + 2], n = name, value, n + 2
    end
  end
  return list
end

local function numbersIn(text)
  local list = {}
  for word in string.gmatch(text, '%S+') do
    list[#list + 1] = tonumber(word)
  end
  return list
end

-- A cap holds the key below its limit for a time, at the API's request.
local function loadCap(name)
  local n = stored[name] and numbersIn(stored[name])
  return n and n[2] > now and {from = n[1], ends = n[2], left = n[3], refill = n[4], spentThen = n[5]} or nil
end
local caps = {ramp = loadCap('ramp'), hint = loadCap('hint')}

local pause
if stored.pause then
  local n = numbersIn(stored.pause)
  pause = {ends = n[1], backoffs = n[2], spentThen = n[3] or spent}
end

-- A record is a table of named numbers, stored as "<name>=<number> ...". One that is not set reads as 0.
local function newRecord()
  return setmetatable({}, {__index = function() return 0 end})
end

local function loadRecord(name)
  if stored[name] then
    local record = newRecord()
    for field, number in string.gmatch(stored[name], '(%w+)=(%S+)') do
      record[field] = tonumber(number)
    end
    return record.keepUntil > now and record or nil
  end
end

local adapt, breaker, routes = loadRecord('adapt'), loadRecord('breaker'), loadRecord('routes')

-- event is a change of state that this call made. The numbers are those of api_state.go.
local LEARNING, FORGOTTEN, OPENED, RECOVERED, NARROWED = 1, 2, 3, 4, 5
local event = 0

-- withAPIState adds to a reply what is known of the API:
--   event, breaker        a change that this call made, and the breaker's state
--   adapting, learntRate  whether a refusal is remembered, and the rate in millionths of a token a second
--   passedAt, passedType, passedKey   the breaker's
--   downSince, nextProbe, nextLikelyProbe, probes   while the breaker is open
--   routes                the ledger's field
--   troubleKeptUntil      when all this is forgotten
local function withAPIState(reply)
  local COUNTING, OPEN, OPEN_FOR_CREDIT, RECOVERING, OPEN_UNAUTHORIZED, OPEN_REFUSING = 1, 2, 3, 4, 5, 6
  reply.event, reply.adapting, reply.learntRate = event, adapt and 1, adapt and math.ceil(adapt.rate * 1e12)
  reply.routes = routes and stored.routes
  if breaker then
    reply.passedAt, reply.passedType, reply.passedKey = breaker.passedAt, breaker.passedType, breaker.passedKey
  end
  reply.troubleKeptUntil = max(adapt and adapt.keepUntil or 0, breaker and breaker.keepUntil or 0, routes and routes.keepUntil or 0)
  if breaker and breaker.recoveringAt > 0 then
    reply.breaker = RECOVERING
  elseif breaker and breaker.downSince > 0 then
    reply.breaker = breaker.outOfCredit == 1 and OPEN_FOR_CREDIT or breaker.unauthorized == 1 and OPEN_UNAUTHORIZED or
      breaker.refusing == 1 and OPEN_REFUSING or OPEN
    reply.downSince, reply.probes = breaker.downSince, breaker.probes
    reply.nextProbe, reply.nextLikelyProbe = breaker.probeAt, breaker.likelyProbeAt
  elseif breaker then
    reply.breaker = COUNTING
  end
  return reply
end

local function hasReserve()
  return declared > 0 and sub(windows[declared].name, -1) == '~'
end

-- room gives the tokens that the caller's windows have free, any reserve included.
local function room()
  local least = math.huge
  for i = 1, declared do
    least = sub(windows[i].name, -1) == '~' and least or min(least, windows[i].size - used(windows[i]))
  end
  return least
end

-- spend counts tokens in every window and cap. In spacedWindow, if one is given, they are its single token.
local function spend(tokens, spacedWindow)
  for _, w in ipairs(windows) do
    if w == spacedWindow then
      -- The previous grant may have turns that come after this one's, so the later end stands.
      w.log, w.total, w.level = epochText(max(epochAt(w.log, #w.log > 0 and #w.log - EPOCH_DIGITS + 1 or 1) or 0, w.ends), 1), 1, 0
    elseif not w.exempt then
      charge(w, tokens, w.ends)
    end
  end
  for _, cap in pairs(caps) do
    cap.left = cap.left - tokens
  end
  if adapt then
    adapt.credit = adapt.credit - tokens
  end
  spent, lastStamp = spent + tokens, max(lastStamp, stamp)
end

local function firstDelivery()
  return redis.call('SET', KEYS[3], '1', 'NX', 'PX', '30000')
end

-- giveBack returns tokens of the grant with grantStamp. Each declared window's
-- stepArg is when that grant ends in it, or 0 to leave the window as it is.
--
-- In a token bucket, tokens that were never spent count only for what has not drained
-- since, which keeps its bound. The refund of a settled cost counts in full, as at the API.
local function giveBack(tokens, grantStamp, isSettlement)
  if grantStamp < createdAt then -- the ledger that counted them is gone
    return
  end
  for _, w in ipairs(windows) do
    -- A settlement can come so late that a guess would refund the wrong fixed window.
    local ends = w.exempt and 0 or w.stepArg and tonumber(w.stepArg) or isSettlement and 0 or guessEnd(w, grantStamp)
    if ends > now then
      refund(w, tokens, ends)
    elseif w.drains and ends > 0 then
      w.level = max(0, w.level - (isSettlement and tokens or drained(w, tokens, ends, now)))
    end
  end
  if not isSettlement then
    spent = spent - tokens
    if adapt then
      adapt.credit = adapt.credit + tokens
    end
    -- If all of a probe's tokens come back, it was never sent.
    if breaker and breaker.downSince > 0 and grantStamp > breaker.openedAt + 500e3 and tokens >= breaker.probeTokens then
      breaker.probeAt = min(breaker.probeAt, now)
    end
    if caps.ramp and grantStamp > caps.ramp.from then
      caps.ramp.left = caps.ramp.left + tokens
    end
  end
end

-- publish names the key on the channel of changes. counter/changes.go reads the prefix.
local function publish(prefix)
  redis.pcall('PUBLISH', match(KEYS[1], '^(.*:)b:{') .. 'changes', prefix .. match(KEYS[1], '{(.*)}'))
end

-- announce tells callers who were refused that room has opened early.
local function announce()
  if anyRefused == '1' then
    anyRefused = '0'
    publish('')
  end
end

-- headText gives the field m, which is the ledger's head.
local function headText()
  return format('%d %d %d %d %d %s %s', createdAt, now, lastStamp, keepUntil, spent, anyRefused, lastGrant)
end

local writes = {'m', ''}

-- put has save write a field that matters until a time. With no text it deletes the field.
local function put(name, text, mattersUntil)
  if text then
    writes[#writes + 1] = name
    writes[#writes + 1] = text
    keepUntil = max(keepUntil, math.ceil(mattersUntil))
  else
    redis.call('HDEL', KEYS[1], name)
  end
end

local function putRecord(name, record)
  if record then
    local parts = {}
    for field, number in pairs(record) do
      parts[#parts + 1] = format(number == math.floor(number) and '%s=%d' or '%s=%.15f', field, number)
    end
    put(name, table.concat(parts, ' '), record.keepUntil)
  elseif stored[name] then
    put(name, nil)
  end
end

local function putCap(name, cap)
  if cap then
    put(name, format('%d %d %d %.18f %d', cap.from, cap.ends, cap.left, cap.refill, cap.spentThen), cap.ends)
  elseif stored[name] then
    put(name, nil)
  end
end

local WORDS_KEPT = 30e6 -- and for as long as there is a learnt rate or a breaker

local function noteWords(status, message)
  stored.words = nil
  put('words', format('%d %d ', now, status) .. (message or ''), now + WORDS_KEPT)
end

-- save never shortens the ledger's life, because a caller takes a ledger that is gone early for lost.
local function save()
  keepUntil = max(keepUntil, now)
  for _, w in ipairs(windows) do
    local stillDeclared = now - w.declaredAt < max(w.period, 60e6)
    put(w.name, stillDeclared and
      format('%d %d %d %s ', w.count, w.declaredAt, w.total, w.level == 0 and '0' or format('%.9f', w.level)) .. w.log,
      emptyAt(w, now))
  end
  putCap('ramp', caps.ramp)
  putCap('hint', caps.hint)
  if pause or stored.pause then
    -- The count of backoffs outlives the pause, because the first call after it may be refused too.
    local forgetAt = pause and pause.ends + 30e6
    put('pause', pause and now < forgetAt and format('%d %d %d', pause.ends, pause.backoffs, pause.spentThen), forgetAt)
  end
  putRecord('adapt', adapt)
  putRecord('breaker', breaker)
  putRecord('routes', routes)
  if stored.words and not adapt and not breaker and now > sub(stored.words, 1, 16) + WORDS_KEPT then
    put('words', nil)
  end
  -- Round up to the end of a second, so that quick.lua seldom has to move the expiry.
  keepUntil = keepUntil - keepUntil % 1e6 + 999999
  writes[2] = headText()
  redis.call('HSET', KEYS[1], unpack(writes))
  redis.call('PEXPIRE', KEYS[1], format('%d', math.ceil((keepUntil - now) / 1000) + 2000))
end

