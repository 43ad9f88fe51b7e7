-- Reads the memory of the node that holds the queue.
--
-- Reply: used and most, in bytes, where 0 is no limit. Either is absent if the server does not tell
local info = redis.pcall('INFO', 'memory')
if type(info) ~= 'string' then
  return {}
end
return {'used', string.match(info, 'used_memory:(%d+)') or false, 'most', string.match(info, 'maxmemory:(%d+)') or false}
