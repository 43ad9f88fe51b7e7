-- Functions on one window of a ledger. Times are µs on the shared clock.
--
-- A window's log is a run of epochs in order. Each is 16 digits for the time at
-- which it ends and 12 for the tokens in it; total is the sum of those tokens.
-- In a sliding or fixed window, an epoch's tokens are free again when it ends.
-- In a token bucket (w.drains) they then join level, which drains at the steady rate.
local TIME_DIGITS, EPOCH_DIGITS = 16, 28
local format, sub, match, min, max = string.format, string.sub, string.match, math.min, math.max

-- epochAt gives the end and the tokens of the epoch that starts at character i, if there is one.
local function epochAt(log, i)
  if i < #log then
    return tonumber(sub(log, i, i + TIME_DIGITS - 1)), tonumber(sub(log, i + TIME_DIGITS, i + EPOCH_DIGITS - 1))
  end
end

local function epochText(ends, tokens)
  return tokens > 0 and format('%016d%012d', ends, min(tokens, 999999999999)) or ''
end

-- drained gives what is left of a token bucket's level after a span of time.
local function drained(w, level, from, to)
  return max(0, level - (to - from) * w.count / w.period)
end

-- advance drops the epochs that have ended, from a window that was last written at from.
local function advance(w, from, now)
  local i, log = 1, w.log
  while i < #log do
    local ends, tokens = epochAt(log, i)
    if ends > now then
      break
    end
    w.total, i = w.total - tokens, i + EPOCH_DIGITS
    if w.drains then
      w.level, from = drained(w, w.level, from, ends) + tokens, ends
    end
  end
  if w.drains then
    w.level = drained(w, w.level, from, now)
  end
  w.log = sub(log, i)
end

local function used(w)
  return w.total + math.ceil(w.level - 1e-9)
end

-- usedAt gives what a window will count at a time, if nothing more is spent.
local function usedAt(w, now, at)
  if at <= now then
    return used(w)
  end
  local later = {log = w.log, total = w.total, level = w.level, drains = w.drains, count = w.count, period = w.period}
  advance(later, now, at)
  return used(later)
end

-- seek gives the position of the first epoch that ends at or after ends, or the end of the log.
local function seek(w, ends)
  local i = #w.log + 1
  while i > 1 and epochAt(w.log, i - EPOCH_DIGITS) >= ends do
    i = i - EPOCH_DIGITS
  end
  return i
end

-- charge counts tokens in the epoch that ends at ends.
local function charge(w, tokens, ends)
  local i = seek(w, ends)
  local at, held = epochAt(w.log, i)
  w.total = w.total + tokens
  if at == ends then
    w.log = sub(w.log, 1, i - 1) .. epochText(ends, held + tokens) .. sub(w.log, i + EPOCH_DIGITS)
  else
    w.log = sub(w.log, 1, i - 1) .. epochText(ends, tokens) .. sub(w.log, i)
  end
end

-- refund undoes a charge. It goes on to later epochs, because a change of the
-- limit may have moved the tokens there.
local function refund(w, tokens, ends)
  local i = seek(w, ends)
  local kept = sub(w.log, 1, i - 1)
  while tokens > 0 and i < #w.log do
    local at, held = epochAt(w.log, i)
    local back = min(held, tokens)
    kept, tokens, w.total, i = kept .. epochText(at, held - back), tokens - back, w.total - back, i + EPOCH_DIGITS
  end
  w.log = kept .. sub(w.log, i)
end

-- opensAt gives the time at which the window next has room for cost.
local function opensAt(w, cost, now)
  local spare, level, at, i = w.size - cost - w.total, w.level, now, 1
  while true do
    local opens = spare >= 0 and at + math.ceil(max(0, level - spare) * w.period / w.count)
    if i > #w.log then
      return opens or at
    end
    local ends, tokens = epochAt(w.log, i)
    if opens and opens <= ends then
      return opens
    end
    if w.drains then
      level = drained(w, level, at, ends) + tokens
    end
    spare, at, i = spare + tokens, ends, i + EPOCH_DIGITS
  end
end

-- emptyAt gives the time at which the window no longer counts anything.
local function emptyAt(w, now)
  local ends = #w.log > 0 and epochAt(w.log, #w.log - EPOCH_DIGITS + 1) or now
  return w.drains and ends + (w.level + w.total) * w.period / w.count or ends
end

