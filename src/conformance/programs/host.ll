@host_variable = external global i64
@function = global ptr @host_add
@text = private constant [6 x i8] c"seven\00"

declare i64 @host_add(i64, i64)
declare i64 @strlen(ptr) nobuiltin

define i64 @check() {
  %thirty = load i64, ptr @host_variable
  %five = call i64 @strlen(ptr @text)
  %direct = call i64 @host_add(i64 %thirty, i64 %five)
  %function = load ptr, ptr @function
  %is_same = icmp eq ptr %function, @host_add
  %seven = select i1 %is_same, i64 7, i64 0
  %sum = call i64 %function(i64 %direct, i64 %seven)
  ret i64 %sum
}
