-- Admits one or more calls, in order, until one does not fit. Each call takes its cost from
-- all of the ledger's windows, and a concurrency slot if the limit has slots. The tokens
-- of the admitted calls, with any prefetched beyond them, are one grant, unless they open at different times.
--
-- Arguments:
--   callId           names this script call, which go-redis may send twice
--   extraCost        the tokens of the first call, less 1, so that the usual cost needs no argument
--   laterCosts       those of the calls after it, with spaces between
--   moreTokens       the sum of those, plus the tokens that the caller would prefetch
--   seen             "<createdAt> <updatedAt>" of the ledger, as the caller last saw it
--   tier             the key's
--   probe            see breaker.lua
--   margin           the limit's, in µs
--   observing        admit every call, because the limit is not enforced
-- If the caller can wait a moment; see ahead.lua:
--   horizon          the latest time at which its tokens may open
--   lead             how far ahead it will look if it has to come back, in µs
--   life             how long after they open their stamp is
-- Of the caller's party; see turns.lua and urgent.lua:
--   party, rank      its name and rank. Callers who do not wait have no name
--   waiting          how many calls wait, if its rank is STARTED
--   waitingSince     when each urgent call began to wait, and one more time if others wait behind them
--   weight           of the calls, if it is not 1
--   grace            how late it may come back and still have its turn, in µs, if that is more than MIN_GRACE
--   longestAbsence   how long it may stay away and still count as waiting, in µs
-- To give back tokens of an earlier grant first:
--   unspent, unspentStamp   how many, and the stamp of that grant
--   exchanges               set if they have expired, and are those of the call that asks
-- Under a concurrency limit:
--   slotLimit, reservedSlots   the concurrency, and how much of it is for urgent calls alone
--   holders, leaseEnd          a name for each call's slot, with spaces between, and when those lapse
--   ended                      the holders whose slots are to be freed first
-- Where the caller spaces calls by itself; see callerMaySpace:
--   spacedWindow                    the number of that window
--   previousCallId, previousStamp   of the caller's previous grant
--
-- Reply, with withAPIState's if the API has given trouble:
--   tokens      how many were granted
--   opens       for each admitted call, when its tokens open or else 0. Prefetched ones open with the last
--   outcome     why the next call was not admitted, or GRANTED if all were
--   comeBack    when to ask for that call again. After GRANTED it is set only if the room is used up
--   early       how long before the room opens that is
--   wouldHold   while observing, how many calls did not fit
--   room        the tokens that are still free for this caller now
--   roomSoon    those that the windows will have for its next take, if only they hold it back
--   freeSlots   likewise the concurrency slots
--   slotsAreShared   after NO_SLOT, 1 if other parties wait for a slot too
--   used        the tokens in each declared window
--   head        the ledger's field m
local GRANTED, NO_ROOM, NO_SLOT, PAUSED, LOST, STALE, NO_ROOM_UNTIL_RESET, DOWN = 0, 1, 2, 3, 4, 5, 6, 7
local NO_BOUND, MIN_GRACE = 1e15, 25e3

local callId, costs = args.callId, args.laterCosts and numbersIn(args.laterCosts) or {}
table.insert(costs, 1, 1 + numberArg('extraCost'))

local function answer(reply)
  reply.head, reply.used = headText(), {}
  for i = 1, declared do
    reply.used[i] = used(windows[i])
  end
  return named((adapt or breaker or routes or event > 0) and withAPIState(reply) or reply)
end

-- 1. Turn away a call that was already answered, or whose view of the ledger is wrong.

local lastCallId, lastTokens = match(lastGrant, '^(.*):(%d+)$')
local seen = args.seen and numbersIn(args.seen)
if lastCallId == callId then
  now = updatedAt -- nothing is saved, so the caller must not see a later time than the ledger has
  return answer({tokens = tonumber(lastTokens)})
elseif seen and (seen[1] ~= createdAt or updatedAt < seen[2]) then
  return answer({outcome = LOST}) -- Redis has less than the caller saw, as after a restart or a failover
elseif stamp < now then
  return answer({outcome = STALE, comeBack = now}) -- the tokens would have expired already
end

-- 2. Take back unspent tokens, and work out how many tokens and slots are free.

local party = {name = args.party or '', rank = numberArg('rank')}
local weight, observing = tonumber(args.weight or 1), args.observing
local waits, isUrgent = party.name ~= '', party.rank == URGENT
local waitingSince = isUrgent and numbersIn(args.waitingSince or '') or {}
local own, rivals = loadTurns(party)
if stored.urgent then
  loadUrgent(party, waitingSince)
end
if stored.spread then
  spread.load(isUrgent)
end
local takesSlotTurns = party.rank == ORDINARY
if stored.slotLine and takesSlotTurns then
  slotLine.load(party)
end

if args.tier ~= stored.tier then
  put('tier', args.tier, now)
end

local unspent = numberArg('unspent')
if unspent > 0 and firstDelivery() then
  giveBack(unspent, numberArg('unspentStamp'), false)
  if args.exchanges then
    ahead.exchange()
  end
  own.served = own.served - (own.returnsAt and unspent / weight or 0) -- a newcomer was never counted as having them
end

-- Tokens that are taken ahead are gone before a caller who cannot wait, or one who ranks higher, could see them.
local function mayLookAhead()
  for _, rival in ipairs(rivals) do
    if rival.party.name == '' or rival.party.rank > party.rank then
      return false
    end
  end
  return #urgentRivals == 0 and (isUrgent or not ahead.fillsReserve())
end
if not (isUrgent and ahead.clearReserve()) and args.lead and (mayLookAhead() or args.exchanges) then
  ahead.look()
end

-- A token bucket with a burst of 1 allows a call only when the one before has drained, and the doubt
-- in the shared clock would waste much of a short gap. So one process at a time spaces the calls on its
-- own clock. It keeps the others out by holding the window's single token until its last call is made.
-- Each hand-over wastes that doubt too, so parties take turns in runs of calls.
local spacedWindow = windows[numberArg('spacedWindow')]
-- A second token in the window is a settled cost or another's call, which the caller's own gap does not cover.
local holdsToken = spacedWindow and lastCallId == args.previousCallId and lastStamp == numberArg('previousStamp') and used(spacedWindow) <= 1
local function callerMaySpace()
  local LEAD_ALLOWED = 250e3
  return #urgentRivals == 0 and usedAt(spacedWindow, now, ahead.horizon) <= (holdsToken and 1 or 0) and
    heldForRivals(rivals, own.served - LEAD_ALLOWED * spacedWindow.count / spacedWindow.period / weight) == 0
end
local spaced = spacedWindow and callerMaySpace() and spacedWindow

local function capRoom(cap)
  return math.floor(cap.left + cap.refill * max(0, now - cap.from) + 1e-9)
end

local grace = tonumber(args.grace or MIN_GRACE)
local callsAllowed, breakerOpensAt = breakerRoom()
local free = learntRoom(costs[1], grace)
for _, cap in pairs(caps) do
  free = min(free, capRoom(cap))
end
local freeForUrgent = #urgentRivals > 0 and min(free, room()) or 0
free = min(free, ahead.roomAt(ahead.horizon, spaced))
free = min(free, max(spread.room(costs[1]), unspent)) -- tokens that are being exchanged have had their turn

local slotLimit, holders, freeSlots, slotIsFree, slotsEnded = numberArg('slotLimit'), {}, math.huge, true, 0
if slotLimit > 0 then
  for holder in string.gmatch(args.holders, '%S+') do
    holders[#holders + 1] = holder
  end
  redis.call('ZREMRANGEBYSCORE', KEYS[2], '-inf', format('%d', now))
  for holder in string.gmatch(args.ended or '', '%S+') do
    slotsEnded = slotsEnded + redis.call('ZREM', KEYS[2], holder)
  end
  freeSlots = slotLimit - redis.call('ZCARD', KEYS[2])
  slotIsFree = freeSlots > 0
  local reservedSlots = isUrgent and 0 or numberArg('reservedSlots')
  if reservedSlots > 0 and slotIsFree then
    -- Urgent calls hold reserved slots first. Counting them matters only when the rest run short.
    freeSlots = freeSlots - max(0, reservedSlots - (freeSlots - reservedSlots < #costs and countUrgentSlots() or 0))
  end
end

-- 3. Admit calls until one does not fit.

-- A holder may have its slot already: a running task lends its slot to its own requests.
local function takeSlot(holder)
  if not redis.call('ZSCORE', KEYS[2], holder) then
    if not slotLine.take(freeSlots) then
      return false
    end
    freeSlots = freeSlots - 1
  end
  redis.call('ZADD', KEYS[2], 'GT', args.leaseEnd, holder)
  return true
end

-- A caller who has to leave room for another asks again just after that one should have come.
local function shortlyAfter(expectedAt)
  return math.floor(max(expectedAt, now) + grace / 4)
end

local calls, tokens, outcome, comeBack, nextCost, wouldHold = 0, 0, GRANTED, 0, 0, 0

-- admit gives the outcome for call i and, unless nextRoom can tell, when to come back.
local function admit(i, cost)
  if pause and pause.ends > now then
    return PAUSED, 0
  elseif i > callsAllowed then
    return isOpen() and DOWN or NO_ROOM, breakerOpensAt
  elseif tokens + cost > free then
    return NO_ROOM, 0
  end
  local ahead = urgentAhead(isUrgent and waitingSince[i] or math.huge, freeForUrgent - tokens, slotIsFree)
  if ahead then
    return declared > 0 and NO_ROOM or NO_SLOT, shortlyAfter(min(ahead.returnsAt, now + 1e6))
  elseif not isUrgent then
    local forRivals, rivalExpectedAt = heldForRivals(rivals, own.served + tokens / weight)
    -- A learnt rate opens room for one call at a time, so holding it for a heavy call whose turn it is not would stop both.
    local forHeavy = isLearnt() and #rivals > 0 and 0 or heldForHeavy(cost)
    if tokens + cost + forHeavy > free then
      return NO_ROOM, min(heavy.heldUntil, shortlyAfter(heavy.returnsAt))
    elseif tokens + cost + forRivals > free then
      return NO_ROOM, shortlyAfter(min(rivalExpectedAt, now + 1e6))
    end
  end
  if slotLimit > 0 and not takeSlot(holders[i]) then
    return NO_SLOT, min(slotLine.hold(freeSlots), now + 1e6) -- nobody knows when a slot is freed, but that is announced
  end
  return GRANTED, 0
end

for i, cost in ipairs(costs) do
  nextCost = cost
  outcome, comeBack = admit(i, cost)
  if outcome ~= GRANTED and not observing then
    break
  elseif outcome ~= GRANTED then
    outcome, comeBack, wouldHold = GRANTED, 0, wouldHold + 1
    if slotLimit > 0 then
      redis.call('ZADD', KEYS[2], args.leaseEnd, holders[i])
    end
  end
  calls, tokens = i, tokens + cost
  noteGranted(cost)
  paceCall(cost)
end

local opens = ahead.openings(costs, calls, tokens, spaced, spaced and not holdsToken and opensAt(spaced, 1, now) or now)

-- Prefetch only room that nobody else waits for and that the API has given no reason to doubt.
local prefetched = 0
if outcome == GRANTED and #rivals + #urgentRivals == 0 and not next(caps) and not isLearnt() and not breaker then
  local openByThen = min(free, ahead.roomAt(opens and opens[calls] or now, spaced))
  prefetched = max(0, min(costs[1] + numberArg('moreTokens'), openByThen - heldForHeavy(nextCost)) - tokens)
  tokens = tokens + prefetched
end

ahead.noteUnopened(costs, not isUrgent and opens, prefetched)
if tokens > 0 then
  for i = 1, opens and calls or 0 do
    ahead.stampFor(opens[i])
    spend(costs[i] + (i == calls and prefetched or 0), spaced)
  end
  if not opens then
    spend(tokens, spaced)
  end
  notePassedBreaker(calls, tokens)
  -- A call that is sent again cannot be told when its tokens open, so it gets none of those.
  free, lastGrant = free - tokens, format('%s:%d', callId, opens and 0 or tokens)
  if slotLimit > 0 then
    redis.call('PEXPIRE', KEYS[2], format('%d', math.ceil((numberArg('leaseEnd') - now) / 1000) + 2000))
  end
end

if observing then
  -- What went past a window is over when the window is. These have no end, so they must run up no debt.
  for _, w in ipairs(windows) do
    local debt = w.drains and used(w) - (w.size or w.count) or 0
    if debt > 0 then
      refund(w, min(debt, tokens), w.ends)
    end
  end
  for _, cap in pairs(caps) do
    cap.left = cap.left - min(capRoom(cap), 0)
  end
  if adapt then
    adapt.credit = max(adapt.credit, -nextCost)
  end
  save()
  return answer({tokens = tokens, wouldHold = wouldHold})
end

-- 4. Work out when to ask for the next call, and note that its party waits.

-- nextRoom gives when to ask so that cost fits within lead, and whether that takes the reset of a fixed window.
local function nextRoom(cost, lead)
  local at, needsReset = max(now, pause and pause.ends or 0, learntOpensAt()), false
  at = max(at, spread.opensAt())
  for i = 1, declared do
    local w = windows[i]
    local opens = w.exempt and now or opensAt(w, cost, now)
    local resets = opens > now and sub(w.name, 1, 1) == 'f'
    at, needsReset = max(at, resets and opens or opens - lead), needsReset or resets
  end
  for _, cap in pairs(caps) do
    if capRoom(cap) < cost then
      at = max(at, cap.refill > 0 and min(cap.ends, cap.from + math.ceil((cost - cap.left) / cap.refill)) or cap.ends)
    end
  end
  return at, needsReset
end

local needsReset, early = false, 0
if comeBack == 0 and (outcome ~= GRANTED or free < nextCost) then
  comeBack, needsReset = nextRoom(nextCost, ahead.lead)
  early = ahead.lead > 0 and nextRoom(nextCost, 0) - comeBack or 0
  if outcome == NO_ROOM then
    noteRefused(nextCost, comeBack)
    outcome = needsReset and NO_ROOM_UNTIL_RESET or NO_ROOM
  end
end

if unspent > tokens and free > 0 or slotsEnded > calls then
  announce()
end
if comeBack > 0 then
  anyRefused = '1'
end

local LONGEST_SAVING = 60e6
local longestAbsence = numberArg('longestAbsence')
own.served, own.weight, own.returnsAt = own.served + tokens / weight, weight, max(comeBack, now)
-- A refused caller who cannot wait counts until it is due back, or the others would always have taken its room ahead.
local mayComeBack = not waits and outcome == NO_ROOM
own.leavesAt = min(own.returnsAt, now + (mayComeBack and LONGEST_SAVING or longestAbsence)) + grace
if spaced and tokens > 0 and waits then -- it asks again only for its next turn, and must not come as a newcomer then
  own.leavesAt = max(own.leavesAt, math.ceil(emptyAt(spaced, now)) + grace)
end
-- A fixed window opens all at once, so holding its room back would help nobody.
own.refusedCost = needsReset and 0 or nextCost
-- A process that spaces calls is never refused, so it is a rival that the turns do not list.
local takesTurns = not isUrgent and outcome ~= NO_SLOT and outcome ~= DOWN and
  (#rivals > 0 or waits and comeBack > 0 or mayComeBack and spacedWindow)
saveTurns(rivals, takesTurns and own, costs[1], numberArg('waiting'))

local slotsAreShared = outcome == NO_SLOT and (slotLine.hasOthers() or #urgentRivals > 0) and 1
if takesSlotTurns then
  slotLine.save(outcome == NO_SLOT and waits and {name = party.name, grace = grace, leavesAt = now + 1e6 + grace})
end

local urgentWaits = isUrgent and longestAbsence > 0 and outcome ~= DOWN and waitingSince[calls + 1]
saveUrgent(urgentWaits and {party = party, since = waitingSince[calls + 1], cost = nextCost, returnsAt = own.returnsAt,
  savesUp = not needsReset and comeBack <= now + LONGEST_SAVING, leavesAt = own.leavesAt + URGENT_GRACE})
if isUrgent then
  spread.noteUrgentCall(nextCost, outcome ~= GRANTED)
end
spread.save()
saveHeavy()
save()
free = min(free, ahead.roomAt(now, spaced), (callsAllowed - calls) * nextCost, NO_BOUND)
return answer({tokens = tokens, opens = opens, outcome = outcome, comeBack = comeBack, early = early, room = max(free, 0),
  slotsAreShared = slotsAreShared, freeSlots = slotLimit > 0 and max(freeSlots, 0),
  roomSoon = outcome <= NO_ROOM and not isLearnt() and ahead.roomSoon(max(comeBack, now), spaced)})
