-- Lets a script go on when Redis is out of memory, since only finishing tasks frees any. Redis refuses
-- a script no write once it has made one, and always allows a DEL. Scripts that add tasks leave this out.
--
-- args.needsMemory  to learn in isFull whether it is
local isFull = args.needsMemory and type(redis.pcall('SET', KEYS[3], '', 'XX')) == 'table'
redis.pcall('DEL', KEYS[3]) -- a replica refuses it, and can still be read

