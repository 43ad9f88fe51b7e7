-- Reads a ledger and changes nothing.
--
-- Reply: {slots held, when the pause ends or 0, when a cap with no room left ends or 0,
--         the API's words or '', apiState's six, the tier or '', provenRate in the unit of the learnt rate,
--         then for each declared window: the tokens used, the thousandths of a token by which that is rounded up, and the log}

-- provenRate gives a rate that the API has been seen to keep up. What it accepted in the last round with
-- refusals may include a burst, so that stands only once a round without any has followed.
local function provenRate()
  if adapt.lastAccepted == 0 then
    return cycleRate(spent)
  end
  return adapt.cleanRounds > 0 and adapt.lastAccepted or min(adapt.lastAccepted, cycleRate(spent))
end

local hint = caps.hint
local list = {
  redis.call('ZCOUNT', KEYS[2], format('(%d', now), '+inf'),
  pause and pause.ends or 0,
  hint and hint.left < 1 and hint.refill == 0 and hint.ends or 0,
  stored.words or '',
  unpack(apiState()),
}
list[11] = stored.tier or ''
list[12] = isLearnt() and math.ceil(provenRate() * 1e12) or 0
for i = 1, declared do
  local w = windows[i]
  list[10 + 3 * i], list[11 + 3 * i], list[12 + 3 * i] = used(w), math.floor((used(w) - w.total - w.level) * 1000 + 0.5), w.log
end
return list
