-- Functions that hold a scope's calls while they fail. A scope that is wider than a key has a ledger with no windows.
--
--        ┌──────the first probe succeeds───────┐
--        ▼                                     │
--   counting ──enough failures in a row──▶ open ──a later probe succeeds──▶ recovering ──3 s──▶ closed
--                                           ▲                                   │
--                                           └─────────a few failures────────────┘
--
-- The record `breaker` is absent while it is closed, and else has these numbers:
--   failures            in a row, with a timeout counting as several
--   failingSince        the stamp of the first of them
--   falseAlarms         each doubles the failures that open it; see health.lua
--   passedAt, passedType, passedKey   the latest call under the limit that is known to have succeeded; see health.lua
--   key1, key2, keys    for a wider scope: the first keys that failed, and how many did, up to 3
--   downSince           when it opened, or 0 while it is counting
--   openedAt            the same, or when it last opened again
--   probeAt, probeGap, longestGap   when the next probe may go, and the time to the one after
--   likelyProbeAt       when a probe may go that is likely to pass. No other probe puts this off
--   probes, probeTokens how many have gone since it opened, and what the latest took
--   confirmed           1 once a probe has failed
--   outOfCredit         1 if the API wants payment
--   unauthorized        1 if it refuses the credentials
--   refusing            1 if it tells one key after another to wait
--   denied              1 if the latest failure was a denial; see denial.lua
--   recoveringAt, admitted          when a probe succeeded, and the calls admitted since
--   keepUntil
--
-- A take's argument `probe` says whether its first call may be one. The numbers are those of take.go.
local FIRST_GAP, RECOVERY_STEP, RECOVERY_STEPS = 1e6, 400e3, 8
local NO_PROBE, LIKELY_PROBE = '1', '2'

local function isOpen()
  return breaker and breaker.downSince > 0 and breaker.recoveringAt == 0
end

-- breakerRoom gives how many calls the breaker lets through now, and when it will let the next one through.
local function breakerRoom()
  if isOpen() then
    local probeAt = args.probe == LIKELY_PROBE and min(breaker.likelyProbeAt, breaker.probeAt) or breaker.probeAt
    if now < probeAt or args.probe == NO_PROBE then
      return 0, max(probeAt, now)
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
    breaker.probes, breaker.probeTokens = breaker.probes + 1, tokens
    breaker.probeAt, breaker.probeGap = now + breaker.probeGap, min(2 * breaker.probeGap, breaker.longestGap)
    if args.probe == LIKELY_PROBE then
      breaker.likelyProbeAt = breaker.probeAt
    end
  elseif breaker then
    breaker.admitted = breaker.admitted + calls
  end
end
