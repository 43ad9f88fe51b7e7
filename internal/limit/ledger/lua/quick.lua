-- A short cut through take.lua, with the same arguments and result. It handles the
-- commonest take: a single sliding or fixed window has room, nobody waits, and there is no
-- slot to take and nothing to give back. Anything else breaks out and falls through to take.lua.
--
-- Reply: "<tokens> <room> <used> <comeBack> <head>", which are take.lua's. One text costs less than a list.
--
-- Parsing and printing times is most of that script's cost. They all have 16 digits,
-- so here they stay text, are compared as text, and are found by their positions.
-- Digits with leading zeros need tonumber: in arithmetic, the embedded store's Lua reads them as octal.
repeat
  local argv, sub = ARGV, string.sub
  local now, stamp, windowCount, windowName, count, size, ends = argv[1], argv[2], argv[3], argv[4], argv[5], argv[6], argv[7]
  if windowCount ~= '1' or #now ~= 16 or sub(windowName, 1, 1) == 'b' then
    break
  end
  local callId, cost, moreTokens, seen, tier = nil, 1, 0, nil, nil
  local mayHaveToWait, asksForMore = false, false
  for i = 9, #argv, 2 do
    local name, value = argv[i], argv[i + 1]
    if name == 'callId' then
      callId = value
    elseif name == 'seen' then
      seen = value
    elseif name == 'extraCost' then
      cost = value + 1
    elseif name == 'tier' then
      tier = value
    elseif name == 'moreTokens' then
      moreTokens = value
    elseif name == 'party' or name == 'laterCosts' then
      mayHaveToWait = true
    elseif name ~= 'grace' and name ~= 'longestAbsence' and name ~= 'rank' and name ~= 'waiting' and name ~= 'probe' and name ~= 'margin' and
      name ~= 'horizon' and name ~= 'lead' and name ~= 'life' then
      asksForMore = true
    end
  end
  if asksForMore then
    break
  end
  local fields = redis.call('HGETALL', KEYS[1])
  local m, window, storedTier
  for i = 1, #fields, 2 do
    local name, value = fields[i], fields[i + 1]
    if name == 'm' then
      m = value
    elseif name == windowName then
      window = value
    elseif name == 'tier' then
      storedTier = value
    end
  end
  local createdAt, lastStamp, keepUntil, spent, anyRefused, total, log = now, stamp, now, 0, '0', 0, ''
  if m and window and tier == storedTier and #fields == (tier and 6 or 4) then
    local updatedAt, lastCallId, from = sub(m, 18, 33), nil, nil
    createdAt, lastStamp, keepUntil = sub(m, 1, 16), sub(m, 35, 50), sub(m, 52, 67)
    spent, anyRefused, lastCallId = string.match(m, '^ (%d+) (%d) ([^:]+)', 68)
    total, from = string.match(window, '^%d+ %d+ (%d+) 0 ()')
    local lost = seen and (sub(seen, 1, 16) ~= createdAt or updatedAt < sub(seen, 18))
    if not lastCallId or lastCallId == callId or not from or lost then
      break
    end
    now, lastStamp = updatedAt > now and updatedAt or now, stamp > lastStamp and stamp or lastStamp
    while from < #window and sub(window, from, from + 15) <= now do -- drop the epochs that have ended
      total, from = total - tonumber(sub(window, from + 16, from + 27)), from + 28
    end
    log = sub(window, from)
  elseif #fields > 0 or seen then
    break
  end

  local mostTokens, room, lastEnds = cost + moreTokens, size - total, sub(log, -28, -13)
  local tokens = mostTokens < room and mostTokens or room
  -- Only take.lua can note a party as waiting or serve part of a batch, so for those go on only if plenty of room is left.
  if tokens < cost or stamp < now or lastEnds > ends or mayHaveToWait and 2 * mostTokens > room then
    break
  end
  local inEpoch, comeBack = tokens, '0'
  if lastEnds == ends then
    inEpoch = tokens + tonumber(sub(log, -12))
    log = sub(log, 1, -29)
  end
  log, total, spent = log .. ends .. string.format('%012d', inEpoch), total + tokens, spent + tokens
  local missing, from = tokens + cost - room, 1
  while missing > 0 and from < #log do -- find when the same cost fits again
    comeBack, anyRefused = sub(log, from, from + 15), '1'
    missing, from = missing - tonumber(sub(log, from + 16, from + 27)), from + 28
  end

  local keepLonger = ends > keepUntil
  keepUntil = keepLonger and sub(ends, 1, 10) .. '999999' or keepUntil
  local head = createdAt .. ' ' .. now .. ' ' .. lastStamp .. ' ' .. keepUntil .. string.format(' %d %s %s:%d', spent, anyRefused, callId, tokens)
  window = count .. ' ' .. now .. string.format(' %d 0 ', total) .. log
  if type(redis.pcall('HSET', KEYS[1], 'm', head, windowName, window)) ~= 'number' then
    break -- Redis is full, which full.lua sees to, or has some trouble that take.lua will report
  end
  if tier ~= storedTier then
    redis.call('HSET', KEYS[1], 'tier', tier)
  end
  if keepLonger then
    redis.call('PEXPIRE', KEYS[1], string.format('%d', math.ceil((keepUntil - now) / 1000) + 2000))
  end
  do return string.format('%d %d %d ', tokens, room - tokens, total) .. comeBack .. ' ' .. head end
until true

