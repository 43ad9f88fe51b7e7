-- Replaces a request to run a schedule, if it is as the caller expects.
--
-- KEYS     those of report.lua
-- ARGV[1]  id
-- ARGV[2]  expected: '' for no request
-- ARGV[3]  replacement: '' to delete it
-- ARGV[4]  keptFor: milliseconds
--
-- Reply: the request as it now is, or ''
local id, expected, replacement, keptFor = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local stored = redis.call('HGET', KEYS[3], id) or ''
if stored ~= expected then
  return stored
elseif replacement == '' then
  redis.call('HDEL', KEYS[3], id)
else
  redis.call('HSET', KEYS[3], id, replacement)
  redis.call('PEXPIRE', KEYS[3], keptFor)
end
return replacement
