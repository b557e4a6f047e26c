-- Calls, tables, strings and arithmetic, for about a twentieth of a second.
local function fib(n) return n < 2 and n or fib(n - 1) + fib(n - 2) end

local numbers, seed = {}, 1
for i = 1, 20000 do
  seed = (seed * 1103515245 + 12345) % 2147483648
  numbers[i] = seed
end
table.sort(numbers)

local counts, distinct = {}, 0
for _, number in ipairs(numbers) do
  local word = ("w%d"):format(number % 4999)
  if not counts[word] then distinct = distinct + 1 end
  counts[word] = (counts[word] or 0) + 1
end

local sum = 0
for i = 1, 500000 do sum = sum + i % 7 * 0.5 end
print(fib(25), numbers[100], distinct, sum)
