-- Functions that grant tokens which the windows free just ahead, so that a caller's round trips overlap its wait.
-- take.lua uses them.
--
-- A take finds the windows as they will be at its horizon, and each admitted call is told when its own tokens open.
-- The log has those tokens from now on. So whichever call of a period is granted last has counted all the others,
-- in whatever order they start. Pauses, caps, learnt rates and breakers are judged as they are now.
local ahead = {horizon = now, lead = 0}
do -- a script can have only 200 locals at once
  local life, margin = numberArg('life'), numberArg('margin')

  -- look moves the horizon to the caller's. Only the caller knows a fixed window's calendar, so no stamp moves past its end.
  function ahead.look()
    local furthest = tonumber(ARGV[1]) + numberArg('lead')
    for i = 1, declared do
      if sub(windows[i].name, 1, 1) == 'f' then
        local reset = min(epochAt(windows[i].log, 1) or math.huge, windows[i].ends)
        furthest = min(furthest, reset - margin - life - 1)
      end
    end
    ahead.horizon, ahead.lead = max(min(numberArg('horizon'), furthest), now), max(furthest - now, 0)
  end

  -- Tokens that are taken ahead count beside those that they will replace, so under a reserve they would seem to fill it.
  -- The record ahead has how many they are, until the last of them opens.
  local unopened = loadRecord('ahead')

  -- countedTwice gives how many of those overfill the ordinary twin of window i. Any more that do are a real debt.
  local function countedTwice(i)
    local ordinary = unopened and hasReserve() and windows[i + declared / 2]
    return ordinary and ordinary.size and not ordinary.drains and max(0, min(unopened.tokens, used(ordinary) - ordinary.size)) or 0
  end

  -- clearReserve gives an urgent call the room that they only seem to take, and tells whether there is any. That holds only for now.
  function ahead.clearReserve()
    local any = false
    for i = 1, declared / 2 do
      local tokens = countedTwice(i)
      windows[i].size, any = windows[i].size + tokens, any or tokens > 0
    end
    return any
  end

  -- fillsReserve tells whether the caller has a reserve in a token bucket, where no token replaces another.
  function ahead.fillsReserve()
    for i = 1, hasReserve() and declared or 0 do
      if windows[i].drains then
        return true
      end
    end
    return false
  end

  -- noteUnopened comes before the calls are counted. opens is nil unless they are ordinary and have to wait.
  function ahead.noteUnopened(costs, opens, prefetched)
    if opens and hasReserve() then
      local tokens = 0
      for i = 1, declared / 2 do
        tokens = max(tokens, countedTwice(i))
      end
      for call, at in ipairs(opens) do
        tokens = tokens + (at > 0 and costs[call] or 0)
      end
      unopened = {tokens = tokens + prefetched, keepUntil = max(opens[#opens], unopened and unopened.keepUntil or 0)}
    end
    putRecord('ahead', unopened)
  end

  -- binds tells whether a window bounds the caller's tokens. The spaced window, if one is given, does not.
  local function binds(w, spaced)
    return not w.exempt and w ~= spaced
  end

  -- roomAt gives the tokens that the caller's windows have free at a time.
  function ahead.roomAt(at, spaced)
    local least = math.huge
    for i = 1, declared do
      if binds(windows[i], spaced) then
        least = min(least, windows[i].size - usedAt(windows[i], now, at))
      end
    end
    return least
  end

  -- roomSoon allows for a caller who comes as late as it looks ahead.
  function ahead.roomSoon(comeBack, spaced)
    local span = 2 * ahead.lead
    local turns = spaced and math.floor(span * spaced.count / spaced.period) or math.huge
    return declared > 0 and span > 0 and max(0, min(ahead.roomAt(comeBack + span, spaced), turns))
  end

  -- exchange is for tokens that were open, have expired and have just been given back. Where
  -- every later grant has counted them, their successors need not open behind those grants.
  function ahead.exchange()
    for i = 1, numberArg('unspentStamp') >= createdAt and declared or 0 do
      windows[i].isOpenForCaller = not windows[i].drains and tonumber(windows[i].stepArg) > lastStamp
    end
  end

  -- openings gives for each of the first calls when its tokens open, which is no sooner than from. It gives nil if all are open now.
  function ahead.openings(costs, calls, tokens, spaced, from)
    if calls == 0 or ahead.horizon == now or from == now and tokens <= ahead.roomAt(now, spaced) then
      return nil
    end
    local list, sum = {}, 0
    for call = 1, calls do
      sum = sum + costs[call]
      for i = 1, declared do
        local w = windows[i]
        from = binds(w, spaced) and not w.isOpenForCaller and max(from, opensAt(w, sum, now)) or from
      end
      list[call] = from > now and from or 0
    end
    return from > now and list or nil
  end

  -- stampFor has the tokens that are spent next last for their life after they open. Window.ends in spec.go rounds alike.
  function ahead.stampFor(opens)
    if opens + life <= stamp then
      return
    end
    stamp = opens + life
    for _, w in ipairs(windows) do
      if not w.size then -- the caller does not declare it, so a refund will guess too
        w.ends = guessEnd(w, stamp)
      elseif w.drains then
        w.ends = stamp + margin
      elseif sub(w.name, 1, 1) == 's' then
        local epoch = math.floor(w.count > 200 and w.period / 200 or min(w.period / 200, 1000))
        w.ends = math.ceil((stamp + margin + w.period) / epoch) * epoch
      end
    end
  end
end

