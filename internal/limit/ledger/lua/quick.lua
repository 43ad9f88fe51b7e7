-- A short cut through take.lua, with the same arguments, reply and result. It handles the
-- commonest take: a single sliding or fixed window has room, nobody waits, and there is no
-- slot to take and nothing to give back. Anything else breaks out and falls through to take.lua.
--
-- Parsing and printing times is most of that script's cost. They all have 16 digits,
-- so here they stay text, are compared as text, and are found by their positions.
repeat
  local argv, sub = ARGV, string.sub
  local now, stamp, windowName, ends = argv[1], argv[2], argv[4], argv[7]
  local callId, seenCreatedAt, party, unspent = argv[9], argv[12], argv[14], argv[18]
  if argv[3] ~= '1' or unspent or #now ~= 16 or sub(windowName, 1, 1) == 'b' then
    break
  end
  local fields = redis.call('HGETALL', KEYS[1])
  local createdAt, lastStamp, keepUntil, spent, anyRefused, total, log = now, stamp, now, 0, '0', 0, ''
  if #fields == 4 and (fields[1] == windowName or fields[3] == windowName) then
    local m, window = fields[2], fields[4]
    if fields[1] == windowName then
      m, window = fields[4], fields[2]
    end
    local updatedAt, lastCallId, from = sub(m, 18, 33), nil, nil
    createdAt, lastStamp, keepUntil = sub(m, 1, 16), sub(m, 35, 50), sub(m, 52, 67)
    spent, anyRefused, lastCallId = string.match(m, '^ (%d+) (%d) ([^:]+)', 68)
    total, from = string.match(window, '^%d+ %d+ (%d+) 0 ()')
    local lost = seenCreatedAt ~= '0' and (seenCreatedAt ~= createdAt or updatedAt < argv[13])
    if not lastCallId or lastCallId == callId or not from or lost then
      break
    end
    now, lastStamp = updatedAt > now and updatedAt or now, stamp > lastStamp and stamp or lastStamp
    while from < #window and sub(window, from, from + 15) <= now do -- drop the epochs that have ended
      total, from = total - tonumber(sub(window, from + 16, from + 27)), from + 28
    end
    log = sub(window, from)
  elseif #fields > 0 or seenCreatedAt ~= '0' then
    break
  end

  local cost, mostTokens, size, lastEnds = argv[10] + 0, argv[11] + 0, argv[6] + 0, sub(log, -28, -13)
  local tokens = math.min(mostTokens, size - total)
  -- Only take.lua can note a party as waiting or serve part of a batch. So with those arguments
  -- present (party may be '', which is true in Lua), go on only if plenty of room is left.
  if tokens < cost or stamp < now or lastEnds > ends or party and total + 2 * mostTokens > size then
    break
  end
  local inEpoch, comeBack = tokens, 0
  if lastEnds == ends then
    inEpoch = tokens + tonumber(sub(log, -12))
    log = sub(log, 1, -29)
  end
  log, total, spent = log .. ends .. string.format('%012d', inEpoch), total + tokens, spent + tokens
  local missing, from = total + cost - size, 1
  while missing > 0 and from < #log do -- find when the same cost fits again
    comeBack, anyRefused = sub(log, from, from + 15), '1'
    missing, from = missing - tonumber(sub(log, from + 16, from + 27)), from + 28
  end

  local keepLonger = ends > keepUntil
  keepUntil = keepLonger and sub(ends, 1, 10) .. '999999' or keepUntil
  redis.call('HSET', KEYS[1],
    'm', createdAt .. ' ' .. now .. ' ' .. lastStamp .. ' ' .. keepUntil .. string.format(' %d %s %s:%d', spent, anyRefused, callId, tokens),
    windowName, argv[5] .. ' ' .. now .. string.format(' %d 0 ', total) .. log)
  if keepLonger then
    redis.call('PEXPIRE', KEYS[1], string.format('%d', math.ceil((keepUntil - now) / 1000) + 2000))
  end
  do return {tokens, 0, comeBack, createdAt, now, lastStamp, keepUntil, spent, size - total, total} end
until true

