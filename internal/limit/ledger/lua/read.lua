-- Reads a ledger and changes nothing.
--
-- Reply, with withAPIState's:
--   running       the concurrency slots that are held
--   pausedUntil   when a pause ends, or a cap with no room left
--   words, tier   the ledger's fields
--   provenRate    in the unit of learntRate
-- And for each declared window:
--   used, log     its tokens and its epochs
--   takenAhead    the part of used that is past the window's size only because it has yet to open
--   roundedUp     the thousandths of a token by which used is rounded up

-- provenRate gives a rate that the API has been seen to keep up. What it accepted in the last round with
-- refusals may include a burst, so that stands only once a round without any has followed.
local function provenRate()
  if adapt.lastAccepted == 0 then
    return cycleRate(spent)
  end
  return adapt.cleanRounds > 0 and adapt.lastAccepted or min(adapt.lastAccepted, cycleRate(spent))
end

-- Every token is open by lastStamp, so what is still past the size then was charged or admitted past it.
local function takenAhead(w)
  return max(used(w) - max(w.size, usedAt(w, now, lastStamp)), 0)
end

local hint = caps.hint
local reply = {
  running = redis.call('ZCOUNT', KEYS[2], format('(%d', now), '+inf'),
  pausedUntil = max(pause and pause.ends or 0, hint and hint.left < 1 and hint.refill == 0 and hint.ends or 0),
  words = stored.words,
  tier = stored.tier,
  provenRate = isLearnt() and math.ceil(provenRate() * 1e12),
  used = {}, takenAhead = {}, roundedUp = {}, log = {},
}
for i = 1, declared do
  local w = windows[i]
  reply.used[i], reply.roundedUp[i], reply.log[i] = used(w), math.floor((used(w) - w.total - w.level) * 1000 + 0.5), w.log
  reply.takenAhead[i] = takenAhead(w)
end
return named(withAPIState(reply))
