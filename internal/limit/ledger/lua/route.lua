-- Notes that a quota of the API's has run out which counts only some of a key's requests. Takes tell every process.
--
-- The record `routes` has keepUntil, and for each such route "r<digest>": when it has room again.
--
-- Arguments:
--   digest   a number that stands for the route
--   wait     in µs
--
-- Reply: withAPIState's
local MOST_ROUTES = 32 -- a route that does not fit costs one refused call for each task
local kept, count, ends = newRecord(), 0, now + numberArg('wait')
for name, time in pairs(routes or {}) do
  if time > now then
    kept[name], count = time, count + 1
  end
end
if count <= MOST_ROUTES then
  local name = 'r' .. args.digest
  kept[name], kept.keepUntil = max(kept[name], ends), max(kept.keepUntil, ends)
end
routes = kept
save()
stored.routes = redis.call('HGET', KEYS[1], 'routes')
return named(withAPIState({}))
