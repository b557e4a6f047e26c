@local = internal global i64 2
@shared = external global i64

declare hidden i64 @hidden()
declare i64 @other_name()

define internal i64 @helper() {
  %value = load volatile i64, ptr @local
  ret i64 %value
}

define i64 @check() {
  store i64 10, ptr @shared
  %two = call i64 @helper()
  %ten = call i64 @other_name()
  %thirty = call i64 @hidden()
  %twelve = add i64 %two, %ten
  %sum = add i64 %twelve, %thirty
  ret i64 %sum
}

; ---

@local = internal global i64 30
@shared = global i64 0
@other_name = alias i64 (), ptr @read_shared

define internal i64 @helper() {
  %value = load volatile i64, ptr @local
  ret i64 %value
}

define hidden i64 @hidden() {
  %value = call i64 @helper()
  ret i64 %value
}

define i64 @read_shared() {
  %value = load i64, ptr @shared
  ret i64 %value
}
