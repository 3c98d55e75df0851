<annotation>
</annotation>
