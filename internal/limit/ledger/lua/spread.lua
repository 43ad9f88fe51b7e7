-- Functions that spread a backlog evenly over a window while urgent calls are about. take.lua uses them.
--
-- A backlog takes a sliding or fixed window all at once, and an urgent call then waits for most of a period.
-- So once an urgent call has found a window full, other calls must leave enough of it free to keep up the even
-- pace until its tokens stop counting. The log tells how much that is, so refunds need no account of their own.
--
-- The field spread lists those windows: "<name> <until when> ..."
local spread = {}
do -- a script can have only 200 locals at once
  local SHORTEST_SPREAD, SPREAD_KEPT = 1e6, 600e6

  local spreadUntil, spreadWindows = {}, {}

  -- A reserve is the user's own choice of room for urgent calls, so with one nothing is spread.
  function spread.load(isUrgent)
    for name, ends in string.gmatch(stored.spread, '(%S+) (%d+)') do
      spreadUntil[name] = tonumber(ends) > now and tonumber(ends) or nil
    end
    for i = 1, (isUrgent or hasReserve()) and 0 or declared do
      spreadWindows[#spreadWindows + 1] = spreadUntil[windows[i].name] and windows[i] or nil
    end
  end

  -- spreadLead gives how far calls may run ahead of the pace, so that a late caller loses nothing.
  local function spreadLead(w)
    return min(w.period / 5, 500e3)
  end

  -- spreadCredit gives how many tokens a window is behind its even pace, which is negative if it is ahead.
  local function spreadCredit(w)
    -- Tokens count for longer than the period: by the margin and, in a sliding window, to the end of their epoch.
    local epoch = sub(w.name, 1, 1) == 's' and w.count > 200 and w.period / 200 or 0
    local rate, horizon = w.count / w.period, stamp + numberArg('margin') + epoch + spreadLead(w)
    local credit, free = max(0, w.size - (w.ends - horizon) * rate), w.size - w.total
    for i = 1, #w.log, EPOCH_DIGITS do
      local ends, tokens = epochAt(w.log, i)
      credit, free = min(credit, free - (ends - horizon) * rate), free + tokens
    end
    return credit
  end

  -- room gives the tokens that the pace allows to calls that are not urgent. A call of any cost may go when it is due.
  function spread.room(cost)
    local least = math.huge
    for _, w in ipairs(spreadWindows) do
      local credit = spreadCredit(w)
      least = min(least, credit >= 0 and math.floor(credit) + cost or 0)
    end
    return least
  end

  -- opensAt is a little late, so that a high rate's tokens are fetched several at a time.
  function spread.opensAt()
    local at = now
    for _, w in ipairs(spreadWindows) do
      local credit = spreadCredit(w)
      at = max(at, credit < 0 and now + math.ceil(spreadLead(w) / 10 - credit * w.period / w.count) or now)
    end
    return at
  end

  -- noteUrgentCall begins to spread each window that has no room for the call. It goes on with one that is half full,
  -- so spreading ends when either the urgent calls or the backlog are gone.
  function spread.noteUrgentCall(cost, wasRefused)
    for i = 1, hasReserve() and 0 or declared do
      local w = windows[i]
      local isBusy = wasRefused and used(w) + cost > w.size or spreadUntil[w.name] and 2 * used(w) > w.size
      if isBusy and not w.drains and w.period >= SHORTEST_SPREAD then
        spreadUntil[w.name] = opensAt(w, cost, now) + max(w.period, SPREAD_KEPT)
      end
    end
  end

  -- save does not keep the ledger alive: one that empties has no backlog.
  function spread.save()
    local entries = {}
    for name, ends in pairs(spreadUntil) do
      entries[#entries + 1] = format('%s %d', name, ends)
    end
    if #entries > 0 or stored.spread then
      put('spread', #entries > 0 and table.concat(entries, ' '), now)
    end
  end
end

