-- Reads a batch's counts, and the keys that it waits for.
--
-- ARGV[1]  batch: its ID
--
-- Reply: nil if there is no such batch, else
--   [1..5]  how many tasks there are in all, done, failed, dropped and running
--   [6..8]  "1" or "0": sealed, cancelled, ended
--   [9]     when the batch was created, in µs
--   [10]    how many of the failed tasks have an unknown outcome
--   then the gates of its longest lanes at which tasks wait
local b = batchKeys(ARGV[1])
local total, done, failed, dropped, sealed, cancelled, ended, created, unknown =
  unpack(redis.call('HMGET', b.record, 'total', 'done', 'failed', 'dropped', 'sealed', 'cancelled', 'ended', 'created', 'unknown'))
if not total then
  return nil
end
local reply = {total, done, failed, dropped, 0, sealed or '0', cancelled or '0', ended or '0', created, unknown or '0'}
if ended then
  return reply
end

local running = 0
local prefix = batchTaskID(b, '')
for _, id in ipairs(redis.call('LRANGE', asynq .. 'active', '0', '-1')) do
  local index = string.sub(id, 1, #prefix) == prefix and string.match(string.sub(id, #prefix + 1), '^%d+$')
  if index and tonumber(index) < tonumber(total) and redis.call('GETBIT', b.counted, index) == 0 then
    running = running + 1
  end
end
reply[5] = running

for _, lane in ipairs(redis.call('ZREVRANGE', b.lanes, '0', '3')) do
  for gate, limit, key in string.gmatch(lane, '(([^&=]+)=([^&]*))') do
    if redis.call('ZSCORE', base .. 'depth:' .. limit, key) then
      table.insert(reply, gate)
    end
  end
end
return reply
