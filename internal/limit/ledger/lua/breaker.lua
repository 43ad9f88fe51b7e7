-- Functions that hold a key's calls while the API is down. A whole limit has a ledger with only a breaker.
--
--   counting ──enough failures in a row──▶ open ──a probe succeeds──▶ recovering ──3 s──▶ closed
--                                           ▲                             │
--                                           └──────a few failures─────────┘
--
-- The record `breaker` is absent while it is closed, and else has these numbers:
--   failures            in a row, with a timeout counting as several
--   key1, key2, keys    for a whole limit: the first keys that failed, and how many did, up to 3
--   downSince           when it opened, or 0 while it is counting
--   openedAt            the same, or when it last opened again
--   probeAt, probeGap, longestGap   when the next probe may go, and the time to the one after
--   probeTokens         what the latest probe took
--   outOfCredit         1 if the API wants payment
--   unauthorized        1 if it refuses the credentials
--   denied              1 if the latest failure was a denial; see denial.lua
--   recoveringAt, admitted          when a probe succeeded, and the calls admitted since
--   keepUntil
local FIRST_GAP, RECOVERY_STEP, RECOVERY_STEPS = 1e6, 400e3, 8

local function isOpen()
  return breaker and breaker.downSince > 0 and breaker.recoveringAt == 0
end

-- breakerRoom gives how many calls the breaker lets through now, and when it will let the next one through.
local function breakerRoom()
  if isOpen() then
    if now < breaker.probeAt then
      return 0, breaker.probeAt
    end
    return 1, now + breaker.probeGap
  elseif breaker and breaker.recoveringAt > 0 then
    -- The calls allowed double at each step, so that an API which is still weak meets few.
    local step = math.floor((now - breaker.recoveringAt) / RECOVERY_STEP)
    if step < RECOVERY_STEPS then
      return max(0, 2 ^ (step + 1) - breaker.admitted), breaker.recoveringAt + (step + 1) * RECOVERY_STEP
    end
    breaker = nil
  end
  return math.huge, now
end

local function notePassedBreaker(calls, tokens)
  if isOpen() then
    breaker.probeTokens = tokens
    breaker.probeAt, breaker.probeGap = now + breaker.probeGap, min(2 * breaker.probeGap, breaker.longestGap)
  elseif breaker then
    breaker.admitted = breaker.admitted + calls
  end
end

