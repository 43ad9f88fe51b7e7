-- Sets or removes one live change, and announces it.
--
-- KEYS[1]  the hash of read.lua
-- ARGV[1]  field
-- ARGV[2]  value: '' to remove it
-- ARGV[3]  command: HSET; HSETNX to leave a value that is there; or HDEL to remove only that value
-- ARGV[4]  freshName: for the rev
-- ARGV[5]  maxFields: the most that the hash may hold
-- ARGV[6]  channel: where changes are announced
--
-- Reply: 1, or 0 if the hash is full
redis.pcall('HDEL', KEYS[1], '') -- for a Redis that is out of memory; see ../ledger/lua/full.lua
if ARGV[3] == 'HDEL' and redis.call('HGET', KEYS[1], ARGV[1]) ~= ARGV[2] then
  return 1
elseif ARGV[2] == '' or ARGV[3] == 'HDEL' then
  redis.call('HDEL', KEYS[1], ARGV[1])
elseif redis.call('HEXISTS', KEYS[1], ARGV[1]) == 0 and redis.call('HLEN', KEYS[1]) >= tonumber(ARGV[5]) then
  return 0
else
  redis.call(ARGV[3], KEYS[1], ARGV[1], ARGV[2])
end
redis.call('HSETNX', KEYS[1], 'born', ARGV[4])
redis.call('HSET', KEYS[1], 'rev', ARGV[4])
redis.pcall('PUBLISH', ARGV[6], 'live')
return 1
