-- Stores one worker's report.
--
-- KEYS[1]  workers  hash: worker ID -> "<digest> <its report, as JSON>"
-- KEYS[2]  texts    hash: digest -> a declaration, as JSON
-- KEYS[3]  asks     hash: ID -> a request to run a schedule; see ask.go
-- ARGV[1]  id
-- ARGV[2]  digest: of the worker's declaration
-- ARGV[3]  report
-- ARGV[4]  text: the declaration, or '' if Redis should have it already
-- ARGV[5]  and the rest: the IDs of workers to forget
--
-- Reply: {'missing'} if Redis lacks the text, else 'ok' and the fields and values of asks
local id, digest, report, text = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
redis.pcall('HDEL', KEYS[1], '') -- for a Redis that is out of memory; see ../limit/ledger/lua/full.lua
if text ~= '' then
  redis.call('HSET', KEYS[2], digest, text)
elseif redis.call('HEXISTS', KEYS[2], digest) == 0 then
  return {'missing'}
end
redis.call('HSET', KEYS[1], id, digest .. ' ' .. report)
for i = 5, #ARGV do
  redis.call('HDEL', KEYS[1], ARGV[i])
end
if text ~= '' or #ARGV > 4 then
  local used = {}
  for _, value in ipairs(redis.call('HVALS', KEYS[1])) do
    used[string.match(value, '^%S*')] = true
  end
  for _, stored in ipairs(redis.call('HKEYS', KEYS[2])) do
    if not used[stored] then
      redis.call('HDEL', KEYS[2], stored)
    end
  end
end
local reply = redis.call('HGETALL', KEYS[3])
table.insert(reply, 1, 'ok')
return reply
