-- Reads the live changes, unless the caller has them already.
--
-- KEYS[1]  a hash: born and rev (random names for the hash and for its state),
--          "set:<limit>=<key>" (JSON) and "pause:<limit>=<key>" (its end, or 0)
-- ARGV[1]  knownRev: the rev that the caller has
-- ARGV[2]  freshName: for born and rev, should the hash be missing
--
-- Reply: {} if nothing changed, else the hash
local rev = redis.call('HGET', KEYS[1], 'rev')
if rev == ARGV[1] then
  return {}
elseif not rev then
  redis.pcall('HDEL', KEYS[1], '') -- for a Redis that is out of memory; see ../ledger/lua/full.lua
  redis.call('HSET', KEYS[1], 'born', ARGV[2], 'rev', ARGV[2])
end
return redis.call('HGETALL', KEYS[1])
